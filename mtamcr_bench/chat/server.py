"""Run the application on a port, in one process or several."""

import gc
import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from threading import Thread

import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from mtamcr_bench.chat.monitoring import MULTIPROCESS_VARIABLE
from mtamcr_env.errors import MtamcrError, check_range

SHUTDOWN_TIMEOUT = 3  # seconds for requests in progress, after which a stalled one is cancelled
WORKER_TIMEOUT = 120  # seconds; loading a large catalogue holds the interpreter lock

configure_server = partial(
    uvicorn.Config,
    log_level="warning",
    access_log=False,  # paths hold conversation ids
    ws="none",
    server_header=False,
    timeout_graceful_shutdown=SHUTDOWN_TIMEOUT,
    timeout_worker_healthcheck=WORKER_TIMEOUT,
)


def open_listener(address: str, port: int) -> socket.socket:
    """Port 0 takes any free one."""
    check_range("port", port, 0, 65535, whole=True)
    try:
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        raise MtamcrError(f"Could not listen on {address}, port {port} ({error}). Try another --port.") from error
    # Connections inherit this. Without it, a reply's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def format_url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"


def make_server(app: FastAPI) -> uvicorn.Server:
    return uvicorn.Server(configure_server(app))


def _exit_with_parent() -> None:
    """A worker that outlived a killed supervisor would keep the port from its successor."""
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)


def _create_worker_app(create: Callable[[], FastAPI]) -> FastAPI:
    Thread(target=_exit_with_parent, daemon=True).start()
    app = create()
    gc.freeze()
    return app


def run_server(create: Callable[[], FastAPI], listener: socket.socket, workers: int) -> None:
    """Serve until SIGINT or SIGTERM. With several `workers`, each calls `create`, which must be picklable."""
    check_range("workers", workers, 1, 256, whole=True)
    app = create()  # also with several workers: it reports bad options, and compiles the kernels once
    if workers > 1 and app.state.service.store.is_in_memory:
        raise MtamcrError(f"workers={workers} cannot share an in-memory database. Give --database a file or a server.")
    print(f"Chat at {format_url(listener)} (Ctrl+C stops it)", flush=True)
    if workers == 1:
        gc.freeze()  # a full collection over the libraries' objects would pause requests
        # Uvicorn raises the signal again after its shutdown, and the default action would skip exit handlers.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        return make_server(app).run([listener])
    app.state.service.store.close()
    del app
    gc.collect()
    with TemporaryDirectory(prefix="mtamcr-metrics-") as directory:
        os.environ[MULTIPROCESS_VARIABLE] = directory
        config = configure_server(partial(_create_worker_app, create), factory=True, workers=workers)
        Multiprocess(config, [listener]).run()
