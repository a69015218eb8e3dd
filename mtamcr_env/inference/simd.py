"""Vector operations of a fixed width that numba's loop vectorizer does not find. They are portable LLVM IR.

All arrays are contiguous float32, and no bound is checked.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from mtamcr_env.float_vector import INT32, emit_broadcast, emit_pointer, emit_reduction

BLOCK_SIZE = 16
MASK_WIDTH = 32
GROUP_COUNT = 64

_DOUBLE = ir.DoubleType()


def _get_pointer(context: Any, builder: Any, array: Any, start: Any, width: int) -> Any:
    return emit_pointer(context, builder, numba.float32[::1], array, start, width)


def _load(context: Any, builder: Any, array: Any, start: Any, width: int) -> Any:
    return builder.load(_get_pointer(context, builder, array, start, width), align=4)


@intrinsic
def reduce_block(typing_context: Any, weights: Any, start: Any) -> Any:
    """The float64 sum, sum of squares and maximum of the `BLOCK_SIZE` non-negative `weights` from `start`."""
    result_type = numba.types.UniTuple(numba.float64, 3)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = _load(context, builder, args[0], args[1], BLOCK_SIZE)
        wide = builder.fpext(block, ir.VectorType(_DOUBLE, BLOCK_SIZE))
        sums = [
            emit_reduction(builder, f"fadd.v{BLOCK_SIZE}f64", _DOUBLE(-0.0), terms, fastmath=("reassoc",))
            for terms in (wide, builder.fmul(wide, wide))
        ]
        bits = builder.bitcast(block, ir.VectorType(INT32, BLOCK_SIZE))  # ordered as non-negative floats are
        maximum = builder.bitcast(emit_reduction(builder, f"smax.v{BLOCK_SIZE}i32", bits), ir.FloatType())
        return context.make_tuple(builder, result_type, [*sums, builder.fpext(maximum, _DOUBLE)])

    return result_type(numba.float32[::1], numba.int64), generate


@intrinsic
def search_block(typing_context: Any, weights: Any, start: Any, distance: Any) -> Any:
    """The first position in the block from `start` whose float64 cumulative weight exceeds `distance`, or the last."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = ir.VectorType(_DOUBLE, BLOCK_SIZE)
        sums = builder.fpext(_load(context, builder, args[0], args[1], BLOCK_SIZE), vector_type)
        for span in (1, 2, 4, 8):  # Sklansky's scan: the upper half of each 2 * span lanes adds the lower half's sum
            sources = [lane // span * span - 1 if lane & span else BLOCK_SIZE for lane in range(BLOCK_SIZE)]
            indices = ir.VectorType(INT32, BLOCK_SIZE)(sources)
            sums = builder.fadd(sums, builder.shuffle_vector(sums, vector_type([-0.0] * BLOCK_SIZE), indices))
        exceeds = builder.fcmp_ordered(">", sums, emit_broadcast(builder, args[2], BLOCK_SIZE))
        flags = builder.zext(builder.bitcast(exceeds, ir.IntType(BLOCK_SIZE)), ir.IntType(64))
        return builder.cttz(builder.or_(flags, flags.type(1 << BLOCK_SIZE - 1)), cgutils.true_bit)

    return numba.int64(numba.float32[::1], numba.int64, numba.float64), generate


@intrinsic
def add_masked(typing_context: Any, sums: Any, start: Any, mask: Any, value: Any) -> Any:
    """`sums[start + i] += value` for each set bit `i` of the uint32 `mask`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _get_pointer(context, builder, args[0], args[1], MASK_WIDTH)
        values = emit_broadcast(builder, args[3], MASK_WIDTH)
        bits = ir.VectorType(INT32, MASK_WIDTH)([1 << lane for lane in range(MASK_WIDTH)])
        is_set = builder.icmp_unsigned("==", builder.and_(emit_broadcast(builder, args[2], MASK_WIDTH), bits), bits)
        terms = builder.select(is_set, values, values.type(None))
        builder.store(builder.fadd(builder.load(pointer, align=4), terms), pointer, align=4)

    return numba.void(numba.float32[::1], numba.int64, numba.uint32, numba.float32), generate


@intrinsic
def count_at_least(typing_context: Any, values: Any, bound: Any) -> Any:
    """How many of the first `GROUP_COUNT` `values` are at least `bound`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = _load(context, builder, args[0], INT32(0), GROUP_COUNT)
        flags = builder.fcmp_ordered(">=", block, emit_broadcast(builder, args[1], GROUP_COUNT))
        return builder.ctpop(builder.bitcast(flags, ir.IntType(GROUP_COUNT)))

    return numba.int64(numba.float32[::1], numba.float32), generate
