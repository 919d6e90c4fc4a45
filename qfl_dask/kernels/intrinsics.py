"""A vector type for numba, and the LLVM helpers that the operations in `vectors` are made of."""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from qfl_dask.kernels.instruction_sets import TARGET

Emitter: TypeAlias = Callable[..., Any]

INT32 = ir.IntType(32)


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


def operation(define: Callable[..., tuple[Any, Emitter]]) -> Any:
    """An intrinsic from `define(*argument types) -> (result type, emit(builder, *values))`."""

    def typer(typing_context: Any, *packed: Any) -> Any:
        result, emit = define(*packed)

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            builder.numba_context = context
            return emit(builder, *cgutils.unpack_tuple(builder, values[0]))

        return result(types.StarArgTuple.from_types(packed)), codegen

    return intrinsic(prefer_literal=True)(typer)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call the LLVM intrinsic of this name, which returns the type `result`."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, arguments)


def float_call(builder: Any, name: str, *arguments: Any) -> Any:
    """Call an LLVM intrinsic whose arguments and result are float32 vectors of one size."""
    kind = arguments[0].type
    return call(builder, f"{name}.v{kind.count}f32", kind, *arguments)


def pick(builder: Any, lanes: Any, first: Any, second: Any = None) -> Any:
    """A vector of these lanes of `first` and `second`, which are numbered end to end."""
    mask = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, first if second is None else second, mask)


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    """A vector with the scalar in every lane."""
    single = ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined)
    return pick(builder, [0] * lanes, builder.insert_element(single, scalar, INT32(0)))


def address(builder: Any, array_type: Any, array: Any, row: Any, column: Any, kind: Any) -> Any:
    """A pointer to the type `kind`, at `array[row, column]`."""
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


larger, smaller = _chooser(">"), _chooser("<")  # of floats, or of unsigned integers


def halve(builder: Any, vector: Any, combine: Emitter, lanes: int) -> Any:
    """Combine the two halves of a vector, again and again, until `lanes` are left."""
    while vector.type.count > lanes:
        half = vector.type.count // 2
        low, high = (pick(builder, range(start, start + half), vector) for start in (0, half))
        vector = combine(builder, low, high)
    return vector


def joined(builder: Any, vectors: list[Any]) -> Any:
    """Vectors of one size, end to end. There must be a power of two of them."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    low, high = joined(builder, vectors[:half]), joined(builder, vectors[half:])
    return pick(builder, range(2 * low.type.count), low, high)


def _register_dot(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    as_bytes = ir.VectorType(ir.IntType(8), 4 * TARGET.lanes)
    as_shorts = ir.VectorType(ir.IntType(16), 2 * TARGET.lanes)
    left, right = (
        builder.bitcast(x, as_bytes if TARGET.intrinsic else as_shorts) for x in (unsigned, signed)
    )
    if TARGET.sums_a_lane == 1:
        return call(builder, TARGET.intrinsic, sums.type, sums, left, right)
    if TARGET.intrinsic:
        products = call(builder, TARGET.intrinsic, as_shorts, left, right)
    else:
        eight = as_shorts(8)
        low, high = (
            builder.mul(builder.lshr(x, eight), builder.ashr(y, eight))
            for x, y in ((builder.shl(left, eight), builder.shl(right, eight)), (left, right))
        )
        products = builder.add(low, high)
    return builder.bitcast(builder.add(builder.bitcast(sums, as_shorts), products), sums.type)


def packed_dot(builder: Any, sums: Any, vector: Any, scalar: Any) -> Any:
    """Add to `sums` the products of the bytes in each 32-bit lane with those of the scalar."""
    repeated, registers = broadcast(builder, scalar, TARGET.lanes), []
    for first in range(0, sums.type.count, TARGET.lanes):
        lanes = range(first, first + TARGET.lanes)
        own_sums, own_bytes = pick(builder, lanes, sums), pick(builder, lanes, vector)
        registers.append(_register_dot(builder, own_sums, own_bytes, repeated))
    return joined(builder, registers)
