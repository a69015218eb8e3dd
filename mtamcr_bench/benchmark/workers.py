"""Worker processes on this machine, and the interface that they share with a cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

from pebble import ProcessExpired, ProcessPool
from tqdm import tqdm


class Workers(Protocol):
    def get_capacity(self) -> int:
        """The number of cells that can run at once."""
        ...

    def submit[Result](self, function: Callable[..., Result], *args: Any) -> Future[Result]: ...

    def describe_error(self, error: BaseException) -> str | None:
        """The explanation of a future's exception, if it means that a worker died."""
        ...

    def close(self) -> None:
        """Abandon whatever is still running."""


def _exit_with_parent(parent: multiprocessing.process.BaseProcess) -> None:
    parent.join()
    os._exit(1)


def _initialize_worker() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # pebble's handler would wait for a kernel to return
    threading.Thread(target=_exit_with_parent, args=[multiprocessing.parent_process()], daemon=True).start()
    tqdm.set_lock(threading.RLock())  # the default is a semaphore, which a killed worker would leak


class LocalWorkers:
    """A pool whose processes serve many cells, since importing torch takes seconds.

    When a process dies, pebble fails only its task, where `ProcessPoolExecutor` would fail all of them.
    """

    def __init__(self, process_count: int) -> None:
        self.process_count = process_count
        context: Any = multiprocessing.get_context("spawn")
        self.pool = ProcessPool(process_count, initializer=_initialize_worker, context=context)

    def get_capacity(self) -> int:
        return self.process_count

    def submit[Result](self, function: Callable[..., Result], *args: Any) -> Future[Result]:
        return self.pool.schedule(function, args)

    def describe_error(self, error: BaseException) -> str | None:
        if not isinstance(error, ProcessExpired):
            return None
        hint = " If memory ran out, use fewer --workers." if error.exitcode == -9 else ""
        return f"Its worker process died with exit code {error.exitcode}.{hint}"

    def close(self) -> None:
        self.pool.stop()
        self.pool.join()
