"""SIMD vectors for numba kernels.

A vector has any power-of-two number of lanes, and LLVM spreads it over the registers that the
CPU has. Float operations work lane by lane and reduce in a fixed order, so their results do not
depend on the register width. Loads and stores check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from qfl_dask.kernels.instruction_sets import TARGET

LANES = 16

Vector: TypeAlias = Any  # exists only inside compiled code
Emitter: TypeAlias = Callable[..., Any]

_INT32 = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.element = element
        self.lanes = lanes
        super().__init__(f"Vector({element}, {lanes})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


register_model(VectorType)(_VectorModel)


def _operation(define: Callable[..., tuple[Any, Emitter]]) -> Any:
    """An intrinsic from `define(*argument types) -> (result type, emit(builder, *values))`."""

    def typer(typing_context: Any, *packed: Any) -> Any:
        result, emit = define(*packed)

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            builder.numba_context = context
            return emit(builder, *cgutils.unpack_tuple(builder, values[0]))

        return result(types.StarArgTuple.from_types(packed)), codegen

    return intrinsic(prefer_literal=True)(typer)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, arguments)


def _float_call(builder: Any, name: str, *arguments: Any) -> Any:
    kind = arguments[0].type
    return _call(builder, f"{name}.v{kind.count}f32", kind, *arguments)


def _pick(builder: Any, lanes: Any, first: Any, second: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, first if second is None else second, mask)


def _repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined)
    return _pick(builder, [0] * lanes, builder.insert_element(single, scalar, _INT32(0)))


def _address(builder: Any, array_type: Any, array: Any, row: Any, column: Any, kind: Any) -> Any:
    context = builder.numba_context
    view = context.make_array(array_type)(context, builder, array)
    element = cgutils.get_item_pointer(context, builder, array_type, view, [row, column])
    return builder.bitcast(element, kind.as_pointer())


def _chooser(comparison: str) -> Emitter:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        is_float = isinstance(left.type.element, ir.FloatType)
        compare = builder.fcmp_ordered if is_float else builder.icmp_unsigned
        return builder.select(compare(comparison, left, right), left, right)

    return emit


_larger, _smaller = _chooser(">"), _chooser("<")  # of floats, or of unsigned integers


def _halve(builder: Any, vector: Any, combine: Emitter, lanes: int) -> Any:
    while vector.type.count > lanes:
        half = vector.type.count // 2
        low, high = (_pick(builder, range(start, start + half), vector) for start in (0, half))
        vector = combine(builder, low, high)
    return vector


@_operation
def load(array: Any, row: Any, column: Any, lanes: Any) -> tuple[Any, Emitter]:
    """`array[row, column : column + lanes]`."""
    result = VectorType(array.dtype, lanes.literal_value)

    def emit(builder: Any, data: Any, row: Any, column: Any, _: Any) -> Any:
        kind = builder.numba_context.get_value_type(result)
        return builder.load(_address(builder, array, data, row, column, kind), align=1)

    return result, emit


@_operation
def store(array: Any, row: Any, column: Any, vector: Any) -> tuple[Any, Emitter]:
    """`array[row, column : column + lanes] = vector`. Floats may go to a narrow integer array."""

    def emit(builder: Any, data: Any, row: Any, column: Any, value: Any) -> Any:
        if vector.element != array.dtype:
            value = builder.fptosi(value, ir.VectorType(_INT32, vector.lanes))
            narrow = ir.VectorType(ir.IntType(array.dtype.bitwidth), vector.lanes)
            value = builder.trunc(value, narrow)
        builder.store(value, _address(builder, array, data, row, column, value.type), align=1)
        return builder.numba_context.get_dummy_value()

    return types.none, emit


@_operation
def splat(scalar: Any, lanes: Any) -> tuple[Any, Emitter]:
    """`scalar` in every lane."""
    count = lanes.literal_value
    return VectorType(scalar, count), lambda builder, value, _: _repeat(builder, value, count)


@_operation
def convert(vector: Any, like: Any) -> tuple[Any, Emitter]:
    """To the float type of the scalar `like`."""

    def emit(builder: Any, value: Any, scalar: Any) -> Any:
        if isinstance(vector.element, types.Integer):
            cast = builder.sitofp if vector.element.signed else builder.uitofp
        else:
            cast = builder.fpext if like.bitwidth > vector.element.bitwidth else builder.fptrunc
        return cast(value, ir.VectorType(scalar.type, vector.lanes))

    return VectorType(like, vector.lanes), emit


@_operation
def lanes_at_least(vector: Any, limit: Any) -> tuple[Any, Emitter]:
    """A bit for each lane that reaches `limit`."""

    def emit(builder: Any, value: Any, limit: Any) -> Any:
        reached = builder.fcmp_ordered(">=", value, _repeat(builder, limit, vector.lanes))
        return builder.zext(builder.bitcast(reached, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.int64, emit


@_operation
def lowest_bit(bits: Any) -> tuple[Any, Emitter]:
    """The position of the lowest set bit; 64 if there is none."""
    return types.int64, lambda builder, value: builder.cttz(value, cgutils.false_bit)


@_operation
def count_bits(bits: Any) -> tuple[Any, Emitter]:
    return types.int64, lambda builder, value: builder.ctpop(value)


@_operation
def fold_maximum(vector: Any) -> tuple[Any, Emitter]:
    """Lane i is the largest of lanes i, i + LANES, i + 2·LANES and so on."""
    result = VectorType(vector.element, LANES)
    return result, lambda builder, value: _halve(builder, value, _larger, LANES)


@_operation
def repeat(vector: Any, lanes: Any) -> tuple[Any, Emitter]:
    """Copies of `vector`, end to end."""
    order = [lane % vector.lanes for lane in range(lanes.literal_value)]
    return VectorType(vector.element, len(order)), lambda builder, x, _: _pick(builder, order, x)


@_operation
def transpose(array: Any, row: Any, column: Any, out: Any, side: Any) -> tuple[Any, Emitter]:
    """`out[:side, :side] = array[row:, column:][:side, :side].T`, by a riffle for each bit."""
    count = side.literal_value
    vector, half = VectorType(array.dtype, count), count // 2
    order = [lane + second for lane in range(count) for second in (0, count)]

    def emit(builder: Any, data: Any, row: Any, column: Any, target: Any, _: Any) -> Any:
        kind = builder.numba_context.get_value_type(vector)
        starts = (builder.add(row, row.type(i)) for i in range(count))
        rows = [
            builder.load(_address(builder, array, data, y, column, kind), align=1) for y in starts
        ]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [
                _pick(builder, x, *pair) for pair in pairs for x in (order[:count], order[count:])
            ]
        for i, value in enumerate(rows):
            builder.store(
                value, _address(builder, out, target, row.type(i), row.type(0), kind), align=1
            )
        return builder.numba_context.get_dummy_value()

    return types.none, emit


@_operation
def prefetch(array: Any, row: Any, column: Any) -> tuple[Any, Emitter]:
    """Start to bring `array[row, column]` into the second-level cache. It may be out of bounds."""

    def emit(builder: Any, data: Any, row: Any, column: Any) -> Any:
        address = _address(builder, array, data, row, column, ir.IntType(8))
        _call(builder, "prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(2), _INT32(1))
        return builder.numba_context.get_dummy_value()

    return types.none, emit


@_operation
def add_to_lanes(vector: Any, bits: Any, scalar: Any) -> tuple[Any, Emitter]:
    """A vector of integers, with `scalar` added in the lanes whose bit is set."""

    def emit(builder: Any, value: Any, bits: Any, scalar: Any) -> Any:
        flags = ir.VectorType(ir.IntType(1), vector.lanes)
        chosen = builder.bitcast(builder.trunc(bits, ir.IntType(vector.lanes)), flags)
        raised = builder.add(value, _repeat(builder, scalar, vector.lanes))
        return builder.select(chosen, raised, value)

    return vector, emit


@_operation
def group_sums(vector: Any) -> tuple[Any, Emitter]:
    """The sum of each run of LANES lanes."""

    def emit(builder: Any, value: Any) -> Any:
        half = LANES // 2
        while half:
            low = [lane for lane in range(value.type.count) if not lane & half]
            high = [lane + half for lane in low]
            value = builder.fadd(_pick(builder, low, value), _pick(builder, high, value))
            half //= 2
        return value

    return VectorType(vector.element, vector.lanes // LANES), emit


def _reduction(combine: Emitter) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        return builder.extract_element(_halve(builder, value, combine, 1), _INT32(0))

    return _operation(lambda vector: (vector.element, emit))


def _lanewise(emit: Emitter) -> Any:
    """An operation whose first operand is a vector; scalars among the others broadcast."""

    def broadcasting(builder: Any, first: Any, *others: Any) -> Any:
        lanes = first.type.count
        spread = (x if x.type == first.type else _repeat(builder, x, lanes) for x in others)
        return emit(builder, first, *spread)

    return _operation(lambda first, *others: (first, broadcasting))


def _overload_operator(symbol: Any, emit: Emitter) -> None:
    operation = _lanewise(emit)

    def apply(left: Any, right: Any) -> Any:
        return operation(left, right)

    def implement(left: Any, right: Any) -> Any:
        return apply if isinstance(left, VectorType) else None

    overload(symbol)(implement)


lane_sum = _reduction(ir.IRBuilder.fadd)
lane_maximum = _reduction(_larger)
maximum = _lanewise(_larger)
minimum = _lanewise(_smaller)
magnitude = _lanewise(lambda builder, x: _float_call(builder, "fabs", x))
square_root = _lanewise(lambda builder, x: _float_call(builder, "sqrt", x))
where_greater = _lanewise(
    lambda builder, x, y, then, other: builder.select(builder.fcmp_ordered(">", x, y), then, other)
)
rounded = _lanewise(lambda builder, x: _float_call(builder, "rint", x))
multiply_add = _lanewise(lambda builder, *xs: _float_call(builder, "fmuladd", *xs))
_overload_operator(operator.add, ir.IRBuilder.fadd)
_overload_operator(operator.sub, ir.IRBuilder.fsub)
_overload_operator(operator.mul, ir.IRBuilder.fmul)
_overload_operator(operator.truediv, ir.IRBuilder.fdiv)


def _register_dot(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    """Add to each lane of `sums` the dot product of the codes packed in that lane."""
    count = TARGET.lanes * TARGET.codes_per_lane
    codes = ir.VectorType(ir.IntType(32 // TARGET.codes_per_lane), count)
    left, right = builder.bitcast(left, codes), builder.bitcast(right, codes)
    if TARGET.codes_per_lane == 4:
        return _call(builder, TARGET.intrinsic, sums.type, sums, left, right)
    if TARGET.intrinsic:
        return builder.add(sums, _call(builder, TARGET.intrinsic, sums.type, left, right))
    wide = ir.VectorType(_INT32, count)
    products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
    even, odd = (_pick(builder, range(start, count, 2), products) for start in (0, 1))
    return builder.add(sums, builder.add(even, odd))


def _packed_dot(builder: Any, sums: Any, vector: Any, scalar: Any) -> Any:
    lanes = sums.type.count
    if lanes == TARGET.lanes:
        return _register_dot(builder, sums, vector, _repeat(builder, scalar, lanes))
    low, high = (
        _packed_dot(builder, _pick(builder, half, sums), _pick(builder, half, vector), scalar)
        for half in (range(lanes // 2), range(lanes // 2, lanes))
    )
    return _pick(builder, range(lanes), low, high)


@_operation
def accumulate(sums: Any, vector: Any, scalar: Any) -> tuple[Any, Emitter]:
    """`sums + vector × scalar`. Each int32 holds packed codes, and × is their dot product."""
    if vector.element == types.int32:
        return sums, _packed_dot

    def emit(builder: Any, total: Any, value: Any, factor: Any) -> Any:
        return _float_call(builder, "fmuladd", value, _repeat(builder, factor, sums.lanes), total)

    return sums, emit
