"""The decorators that compile kernels, and the small compiled helpers that kernels share."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numba.core import cgutils, types
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from mtamcr_env.kernel_cache import KernelCache

# Casts for use inside kernels. A kernel is compiled again for each type of argument.
int64: Any = np.int64
uint64: Any = np.uint64
float32: Any = np.float32

MIN_THREAD_CONVERSATIONS = 32  # fewer take less time than waking a thread


class _Callee(CPUDispatcher):
    """A kernel as other kernels call it: with no CPython wrapper, and one signature for all integer constants."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(types.misc.unliteral, args)), kws)


class _Kernel(CPUDispatcher):
    """A kernel as Python calls it. Its cached code includes that of its callees."""

    def __init__(self, function: Callable[..., Any], *, allocates: bool, fastmath: set[str] | bool) -> None:
        # Every option is explicit, since numba lets a callee inherit the others from its first caller.
        options = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        options |= {"_nrt": allocates, "fastmath": fastmath}
        self._callee = _Callee(function, targetoptions=options | {"no_cpython_wrapper": True})
        super().__init__(function, targetoptions=options | {"nogil": True})
        with suppress(RuntimeError):  # neither the install directory nor the home directory is writable
            self._cache = KernelCache(function)

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._callee)


def _compile(function: Callable[..., Any], *, allocates: bool = True, fastmath: set[str] | bool = False) -> Any:
    return _Kernel(function, allocates=allocates, fastmath=fastmath)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first call and keep the result on disk. Kernels check no bounds: callers do."""
    return _compile(function)


def float_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel whose sums may be reordered, which lets dot products use vector instructions."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz", "arcp"})


def noalloc_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel without reference counting, whose atomic operations are slow and contend between threads.

    It can neither allocate nor return an array, and must call only other `noalloc_kernel`s.
    """
    return _compile(function, allocates=False)


class BoundKernel:
    """`functools.partial` for a kernel. It resolves the signature once, which saves microseconds for each named tuple.

    Nothing checks later calls, so their remaining arguments must have the types and array layouts of the first's.
    """

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._function = function
        self._arguments = arguments
        self._entry_point: Any = None

    def __call__(self, *remaining: Any) -> Any:
        if self._entry_point is None:
            self._entry_point = self._function.compile(tuple(map(numba.typeof, self._arguments + remaining)))
        return self._entry_point(*self._arguments, *remaining)


def partition_batch(count: int) -> list[slice]:
    """Divide `count` conversations into one part for each thread that they can keep busy."""
    part_count = max(min(numba.config.NUMBA_NUM_THREADS, count // MIN_THREAD_CONVERSATIONS), 1)
    return [slice(count * part // part_count, count * (part + 1) // part_count) for part in range(part_count)]


@intrinsic
def popcount(context: Any, word: Any) -> Any:
    """The number of set bits of a uint64."""
    return numba.int64(numba.uint64), lambda _context, builder, _signature, args: builder.ctpop(args[0])


@intrinsic
def find_lowest_bit(context: Any, word: Any) -> Any:
    """The position of the lowest set bit of a non-zero uint64."""
    return numba.int64(numba.uint64), lambda _context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def copy_array(context: Any, source: Any, destination: Any) -> Any:
    """`memmove` of all of `source` to the start of `destination`: contiguous arrays of one dtype."""
    if source.dtype != destination.dtype or {source.layout, destination.layout} != {"C"}:
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        from_array = context.make_array(source)(context, builder, args[0])
        to_array = context.make_array(destination)(context, builder, args[1])
        cgutils.raw_memmove(builder, to_array.data, from_array.data, from_array.nitems, from_array.itemsize)

    return numba.void(source, destination), generate


@noalloc_kernel
def are_in_range(values: np.ndarray, low: int, high: int) -> bool:
    """Whether `low <= value <= high` for all of the one-dimensional integer array `values`."""
    inside = True
    for position in range(len(values)):
        inside &= (values[position] >= low) & (values[position] <= high)
    return inside


@noalloc_kernel
def search_sorted(values: np.ndarray, value: int) -> int:
    """The number of the increasing `values` that are below `value`. It has no unpredictable branch."""
    start = 0
    size = len(values)
    while size > 0:
        start += (size - (size >> 1)) * (values[uint64(start + (size >> 1))] < value)
        size >>= 1
    return start


@noalloc_kernel
def hash_integers(key: int, value: int) -> int:
    """Hash two integers to 63 bits with SplitMix64's finaliser: the same on every platform and version."""
    x = np.uint64(key) * np.uint64(0xD1342543DE82EF95) + np.uint64(value) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int64((x ^ (x >> np.uint64(31))) >> np.uint64(1))


@noalloc_kernel
def hash_uniform(key: int, value: int) -> float:
    """A number in [0, 1) that the two integers determine."""
    return (hash_integers(key, value) >> 10) / 2.0**53


@noalloc_kernel
def insert_top_k(ids: np.ndarray, scores: np.ndarray, new_id: int, score: float) -> None:
    """Insert into a best-first list, dropping its last entry. Call it only if `score > scores[-1]`."""
    position = len(ids) - 1
    while position > 0 and scores[position - 1] < score:
        ids[position] = ids[position - 1]
        scores[position] = scores[position - 1]
        position -= 1
    ids[position] = new_id
    scores[position] = score
