"""SIMD vectors for numba kernels.

A vector has any power-of-two number of lanes, and LLVM spreads it over the registers that the
CPU has. Float operations work lane by lane and reduce in a fixed order, so their results do not
depend on the register width. Loads and stores check no bounds.
"""

import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import overload

from qfl_dask.kernels.instruction_sets import TARGET
from qfl_dask.kernels.intrinsics import (
    INT32,
    Emitter,
    VectorType,
    address,
    broadcast,
    call,
    float_call,
    halve,
    joined,
    larger,
    operation,
    packed_dot,
    pick,
    smaller,
)

LANES = 16

Vector: TypeAlias = Any  # exists only inside compiled code


@operation
def load(array: Any, row: Any, column: Any, lanes: Any) -> tuple[Any, Emitter]:
    """`array[row, column : column + lanes]`."""
    result = VectorType(array.dtype, lanes.literal_value)

    def emit(builder: Any, data: Any, row: Any, column: Any, _: Any) -> Any:
        kind = builder.numba_context.get_value_type(result)
        return builder.load(address(builder, array, data, row, column, kind), align=1)

    return result, emit


@operation
def load_rows(array: Any, row: Any, row_step: Any, column: Any) -> tuple[Any, Emitter]:
    """A panel of floats: a register of them from each row of `array[row::row_step, column:]`."""

    def emit(builder: Any, data: Any, row: Any, row_step: Any, column: Any) -> Any:
        kind, parts = ir.VectorType(ir.FloatType(), TARGET.lanes), []
        for _ in range(TARGET.panel // TARGET.lanes):
            parts.append(builder.load(address(builder, array, data, row, column, kind), align=1))
            row = builder.add(row, row_step)
        return joined(builder, parts)

    return VectorType(types.float32, TARGET.panel), emit


@operation
def store(array: Any, row: Any, column: Any, vector: Any) -> tuple[Any, Emitter]:
    """`array[row, column : column + lanes] = vector`. Floats may go to a narrow integer array."""

    def emit(builder: Any, data: Any, row: Any, column: Any, value: Any) -> Any:
        if vector.element != array.dtype:
            value = builder.fptosi(value, ir.VectorType(INT32, vector.lanes))
            narrow = ir.VectorType(ir.IntType(array.dtype.bitwidth), vector.lanes)
            value = builder.trunc(value, narrow)
        builder.store(value, address(builder, array, data, row, column, value.type), align=1)
        return builder.numba_context.get_dummy_value()

    return types.none, emit


@operation
def splat(scalar: Any, lanes: Any) -> tuple[Any, Emitter]:
    """`scalar` in every lane."""
    count = lanes.literal_value
    return VectorType(scalar, count), lambda builder, value, _: broadcast(builder, value, count)


@operation
def convert(vector: Any, like: Any) -> tuple[Any, Emitter]:
    """To the float type of the scalar `like`."""

    def emit(builder: Any, value: Any, scalar: Any) -> Any:
        if isinstance(vector.element, types.Integer):
            cast = builder.sitofp if vector.element.signed else builder.uitofp
        else:
            cast = builder.fpext if like.bitwidth > vector.element.bitwidth else builder.fptrunc
        return cast(value, ir.VectorType(scalar.type, vector.lanes))

    return VectorType(like, vector.lanes), emit


@operation
def lanes_at_least(vector: Any, limit: Any) -> tuple[Any, Emitter]:
    """A bit for each lane that reaches `limit`."""

    def emit(builder: Any, value: Any, limit: Any) -> Any:
        reached = builder.fcmp_ordered(">=", value, broadcast(builder, limit, vector.lanes))
        return builder.zext(builder.bitcast(reached, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.int64, emit


@operation
def lowest_bit(bits: Any) -> tuple[Any, Emitter]:
    """The position of the lowest set bit; 64 if there is none."""
    return types.int64, lambda builder, value: builder.cttz(value, cgutils.false_bit)


@operation
def count_bits(bits: Any) -> tuple[Any, Emitter]:
    return types.int64, lambda builder, value: builder.ctpop(value)


@operation
def fold_maximum(vector: Any) -> tuple[Any, Emitter]:
    """Lane i is the largest of lanes i, i + LANES, i + 2·LANES and so on."""
    result = VectorType(vector.element, LANES)
    return result, lambda builder, value: halve(builder, value, larger, LANES)


@operation
def repeat(vector: Any, lanes: Any) -> tuple[Any, Emitter]:
    """Copies of `vector`, end to end."""
    order = [lane % vector.lanes for lane in range(lanes.literal_value)]
    return VectorType(vector.element, len(order)), lambda builder, x, _: pick(builder, order, x)


@operation
def transpose(array: Any, row: Any, column: Any, out: Any, side: Any) -> tuple[Any, Emitter]:
    """`out[:side, :side] = array[row:, column:][:side, :side].T`, by a riffle for each bit."""
    count = side.literal_value
    vector, half = VectorType(array.dtype, count), count // 2
    order = [lane + second for lane in range(count) for second in (0, count)]

    def emit(builder: Any, data: Any, row: Any, column: Any, target: Any, _: Any) -> Any:
        kind = builder.numba_context.get_value_type(vector)
        starts = (builder.add(row, row.type(i)) for i in range(count))
        rows = [
            builder.load(address(builder, array, data, y, column, kind), align=1) for y in starts
        ]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [
                pick(builder, x, *pair) for pair in pairs for x in (order[:count], order[count:])
            ]
        for i, value in enumerate(rows):
            builder.store(
                value, address(builder, out, target, row.type(i), row.type(0), kind), align=1
            )
        return builder.numba_context.get_dummy_value()

    return types.none, emit


@operation
def prefetch(array: Any, row: Any, column: Any) -> tuple[Any, Emitter]:
    """Start to bring `array[row, column]` into the second-level cache. It may be out of bounds."""

    def emit(builder: Any, data: Any, row: Any, column: Any) -> Any:
        pointer = address(builder, array, data, row, column, ir.IntType(8))
        call(builder, "prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(2), INT32(1))
        return builder.numba_context.get_dummy_value()

    return types.none, emit


@operation
def add_to_lanes(vector: Any, bits: Any, scalar: Any) -> tuple[Any, Emitter]:
    """A vector of integers, with `scalar` added in the lanes whose bit is set."""

    def emit(builder: Any, value: Any, bits: Any, scalar: Any) -> Any:
        flags = ir.VectorType(ir.IntType(1), vector.lanes)
        chosen = builder.bitcast(builder.trunc(bits, ir.IntType(vector.lanes)), flags)
        raised = builder.add(value, broadcast(builder, scalar, vector.lanes))
        return builder.select(chosen, raised, value)

    return vector, emit


@operation
def group_sums(vector: Any, lanes: Any) -> tuple[Any, Emitter]:
    """The sum of each run of so many lanes."""

    def emit(builder: Any, value: Any, _: Any) -> Any:
        half = lanes.literal_value // 2
        while half:
            low = [lane for lane in range(value.type.count) if not lane & half]
            high = [lane + half for lane in low]
            value = builder.fadd(pick(builder, low, value), pick(builder, high, value))
            half //= 2
        return value

    return VectorType(vector.element, vector.lanes // lanes.literal_value), emit


def _reduction(combine: Emitter) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        return builder.extract_element(halve(builder, value, combine, 1), INT32(0))

    return operation(lambda vector: (vector.element, emit))


def _lanewise(emit: Emitter) -> Any:
    """An operation whose first operand is a vector; scalars among the others broadcast."""

    def broadcasting(builder: Any, first: Any, *others: Any) -> Any:
        lanes = first.type.count
        spread = (x if x.type == first.type else broadcast(builder, x, lanes) for x in others)
        return emit(builder, first, *spread)

    return operation(lambda first, *others: (first, broadcasting))


def _overload_operator(symbol: Any, emit: Emitter) -> None:
    lanewise = _lanewise(emit)

    def apply(left: Any, right: Any) -> Any:
        return lanewise(left, right)

    def implement(left: Any, right: Any) -> Any:
        return apply if isinstance(left, VectorType) else None

    overload(symbol)(implement)


lane_sum = _reduction(ir.IRBuilder.fadd)
lane_maximum = _reduction(larger)
maximum = _lanewise(larger)
minimum = _lanewise(smaller)
magnitude = _lanewise(lambda builder, x: float_call(builder, "fabs", x))
square_root = _lanewise(lambda builder, x: float_call(builder, "sqrt", x))
where_greater = _lanewise(
    lambda builder, x, y, then, other: builder.select(builder.fcmp_ordered(">", x, y), then, other)
)
rounded = _lanewise(lambda builder, x: float_call(builder, "rint", x))
multiply_add = _lanewise(lambda builder, *xs: float_call(builder, "fmuladd", *xs))
_overload_operator(operator.add, ir.IRBuilder.fadd)
_overload_operator(operator.sub, ir.IRBuilder.fsub)
_overload_operator(operator.mul, ir.IRBuilder.fmul)
_overload_operator(operator.truediv, ir.IRBuilder.fdiv)


@operation
def accumulate(sums: Any, vector: Any, scalar: Any) -> tuple[Any, Emitter]:
    """`sums + vector × scalar`. Each int32 holds packed codes, and × is their dot product."""
    if vector.element == types.int32:
        return sums, packed_dot

    def emit(builder: Any, total: Any, value: Any, factor: Any) -> Any:
        return float_call(builder, "fmuladd", value, broadcast(builder, factor, sums.lanes), total)

    return sums, emit


@operation
def unpacked_sums(sums: Any) -> tuple[Any, Emitter]:
    """Integer sums as floats. 16-bit ones come low halves first, times 2¹⁶ and up to 2¹⁶ more."""

    def emit(builder: Any, value: Any) -> Any:
        halves = [builder.shl(value, value.type(16)), value][-TARGET.sums_a_lane :]
        floats = ir.VectorType(ir.FloatType(), sums.lanes)
        return joined(builder, [builder.sitofp(half, floats) for half in halves])

    return VectorType(types.float32, sums.lanes * TARGET.sums_a_lane), emit


@operation
def for_each_sum(codes: Any) -> tuple[Any, Emitter]:
    """Whole floats as the bytes that `accumulate` takes: each lane's, once for each of its sums."""
    count = 4 // TARGET.sums_a_lane
    order = [lane // 4 * count + lane % count for lane in range(codes.lanes * TARGET.sums_a_lane)]

    def emit(builder: Any, value: Any) -> Any:
        integers = builder.fptosi(value, ir.VectorType(INT32, codes.lanes))
        narrow = builder.trunc(integers, ir.VectorType(ir.IntType(8), codes.lanes))
        return pick(builder, order, narrow)

    return VectorType(types.int8, len(order)), emit
