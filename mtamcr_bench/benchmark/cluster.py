"""The workers of a Dask scheduler. Each cell carries its dataset, so they need no shared disk."""

import logging
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from distributed import Client, KilledWorker

from mtamcr_env.errors import MtamcrError


class ClusterWorkers:
    """Dask itself moves a cell to another worker when one dies, and fails a cell that kills several."""

    def __init__(self, address: str) -> None:
        self.address = address
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # a lost scheduler gets one message below
        with self._report_connection_error():
            self.client = Client(address, set_as_default=False)
        self.executor = self.client.get_executor(pure=False)

    @contextmanager
    def _report_connection_error(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, RuntimeError) as error:
            raise MtamcrError(
                f"No Dask scheduler answers at {self.address} ({error}). "
                "Start one with `dask scheduler` and repeat the command; finished cells are kept."
            ) from error

    def get_capacity(self) -> int:
        with self._report_connection_error():
            if self.client.status != "running":
                raise OSError("the connection was lost")
            return len(self.client.nthreads())

    def submit[Result](self, function: Callable[..., Result], *args: Any) -> Future[Result]:
        # Scattered data would be lost with its worker. Sending megabytes again costs little beside a training.
        with self._report_connection_error(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.executor.submit(function, *args)

    def describe_error(self, error: BaseException) -> str | None:
        if not isinstance(error, KilledWorker):
            return None
        return "Every worker that ran it died. If memory ran out, give the workers more."

    def close(self) -> None:
        self.client.close()
