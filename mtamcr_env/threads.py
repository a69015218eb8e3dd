"""Thread pools for kernels, which release the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numba
from threadpoolctl import ThreadpoolController

_get_controller = cache(ThreadpoolController)  # finding the libraries takes milliseconds


def limit_blas_threads() -> AbstractContextManager[Any]:
    """One BLAS thread: small products are slower with more, and their rounding depends on the thread count."""
    return _get_controller().limit(limits=1, user_api="blas")


@cache
def _get_pool(process_id: int, worker_count: int) -> ThreadPoolExecutor:
    """One pool for each process, since a forked child inherits no threads."""
    return ThreadPoolExecutor(worker_count, thread_name_prefix="mtamcr")


def map_in_threads[Task, Result](function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`function` of each of `tasks`, in order, on up to `NUMBA_NUM_THREADS` threads, the caller's included.

    Calls may be nested: the caller works through the tasks itself if the pool is busy.
    """
    thread_count = numba.config.NUMBA_NUM_THREADS
    if min(thread_count, len(tasks)) <= 1:
        return list(map(function, tasks))
    results: list[Any] = [None] * len(tasks)
    pending = iter(range(len(tasks)))

    def run_pending() -> None:
        try:
            for index in pending:
                results[index] = function(tasks[index])
        finally:
            for _ in pending:  # after an exception, the other threads start no further task
                pass

    pool = _get_pool(os.getpid(), thread_count)  # one more than a call uses, so that a nested call finds a worker
    with limit_blas_threads():
        futures = [pool.submit(run_pending) for _ in range(min(thread_count, len(tasks)) - 1)]
        try:
            run_pending()
        finally:
            for future in futures:
                if not future.cancel():
                    future.result()
    return results
