"""Two numba types over LLVM's vectors, and their operators.

A `Vector` holds floats in registers. A `Tile` is a pointer to the values of `get_lane_count` nodes, one
vector per column: ``tile[y]`` holds class ``y`` of each node, so that sums and maxima over classes
need no shuffles and no lane is wasted, for any class count. In arithmetic, a tile without an
index means its first column, and a scalar is broadcast to every lane.

A tile's column has `COLUMN_BYTES` on every processor, so the order of all sums is the same everywhere.
LLVM splits its arithmetic into independent operations on the processor's registers. Code that moves values
between lanes must instead be written for their size, `VECTOR_BYTES`.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

I32, I64 = ir.IntType(32), ir.IntType(64)


def _detect_vector_bytes() -> int:
    """Return the register width of numba's target: 64 with AVX-512, 32 with AVX, and 16 with SSE or NEON."""
    features = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
    return 64 if "+avx512f" in features else 32 if {"+avx", "+avx2"} & {*features} else 16


COLUMN_BYTES, VECTOR_BYTES = 64, _detect_vector_bytes()


def get_lane_count(dtype: Any) -> int:
    """Return the number of nodes in a tile of the numba float type `dtype`."""
    return COLUMN_BYTES * 8 // dtype.bitwidth


class Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")

    @property
    def llvm_type(self) -> Any:
        return ir.VectorType(ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType(), self.width)


class Tile(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.column = Vector(dtype, get_lane_count(dtype))
        super().__init__(f"Tile({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm_type)


@register_model(Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: Tile) -> None:
        super().__init__(manager, tile, tile.column.llvm_type.as_pointer())


def emit_shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """Emit a vector of the given `lanes` of the concatenation of `first` and `second`."""
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def emit_splat(builder: Any, scalar: Any, width: int) -> Any:
    """Emit a vector with `scalar` in every lane."""
    empty = ir.Constant(ir.VectorType(scalar.type, width), ir.Undefined)
    return emit_shuffle(builder, builder.insert_element(empty, scalar, I32(0)), empty, [0] * width)


def emit_intrinsic_call(builder: Any, name: str, *vectors: Any) -> Any:
    """Emit a call of one of LLVM's lane-wise functions."""
    vector_type = vectors[0].type
    name = f"llvm.{name}.v{vector_type.count}f{32 if vector_type.element == ir.FloatType() else 64}"
    function_type = ir.FunctionType(vector_type, [vector_type] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), vectors)


def _infer_result_type(operands: Any) -> Vector | None:
    """Return the vector type of an operation, or None unless its operands are one such type and scalars."""
    vectors = {operand.column if isinstance(operand, Tile) else operand for operand in operands}
    vectors = {operand for operand in vectors if not isinstance(operand, types.Number)}
    return vector if len(vectors) == 1 and isinstance(vector := vectors.pop(), Vector) else None


def _coerce_to_vector(context: Any, builder: Any, value: Any, value_type: Any, vector: Vector) -> Any:
    if isinstance(value_type, Tile):
        return builder.load(value, align=COLUMN_BYTES)
    if isinstance(value_type, Vector):
        return value
    return emit_splat(builder, context.cast(builder, value, value_type, vector.dtype), vector.width)


def _make_lowering(emit_code: Callable[..., Any]) -> Callable[..., Any]:
    def lower_call(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        pairs = zip(values, sig.args, strict=True)
        return emit_code(
            builder, *(_coerce_to_vector(context, builder, *pair, sig.return_type) for pair in pairs)
        )

    return lower_call


def _register_operation(function: Callable[..., Any], emit_code: Callable[..., Any]) -> None:
    class Template(AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            result = _infer_result_type(args)
            return None if result is None else signature(result, *args)

    infer_global(function, types.Function(type(function.__name__, (Template,), {"key": function})))
    for operands in itertools.product(
        (Vector, Tile, types.Number), repeat=emit_code.__code__.co_argcount - 1
    ):
        if Vector in operands or Tile in operands:
            lower_builtin(function, *operands)(_make_lowering(emit_code))


def lanewise(emit_code: Callable[..., Any]) -> Callable[..., Any]:
    """Turn ``emit_code(builder, *vectors)`` into a function of vectors, tiles and scalars for kernels."""

    def call_operation(*operands: Any) -> Any:
        raise TypeError(f"{emit_code.__name__} can be called only from compiled code.")

    call_operation.__name__, call_operation.__doc__ = emit_code.__name__, emit_code.__doc__
    _register_operation(call_operation, emit_code)
    return call_operation


def _make_arithmetic_emitter(instruction: str) -> Callable[..., Any]:
    # "contract" allows fused multiply-adds and nothing else: no reordering, no assumption about zeros.
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _register_operation(getattr(operator, _name), _make_arithmetic_emitter(_instruction))
    _register_operation(getattr(operator, f"i{_name}"), _make_arithmetic_emitter(_instruction))
_register_operation(operator.neg, lambda builder, a: builder.fneg(a))


@infer_global(operator.getitem)
class _GetColumn(AbstractTemplate):
    def generic(self, args: Any, kws: Any) -> Any:
        return signature(args[0].column, args[0], types.intp) if isinstance(args[0], Tile) else None


@infer_global(operator.setitem)
class _SetColumn(AbstractTemplate):
    def generic(self, args: Any, kws: Any) -> Any:
        return signature(types.void, args[0], types.intp, args[2]) if isinstance(args[0], Tile) else None


@lower_builtin(operator.getitem, Tile, types.Integer)
def _get_column(context: Any, builder: Any, sig: Any, values: Any) -> Any:
    return builder.load(builder.gep(values[0], [values[1]]), align=COLUMN_BYTES)


@lower_builtin(operator.setitem, Tile, types.Integer, types.Any)
def _set_column(context: Any, builder: Any, sig: Any, values: Any) -> Any:
    column = _coerce_to_vector(context, builder, values[2], sig.args[2], sig.args[0].column)
    builder.store(column, builder.gep(values[0], [values[1]]), align=COLUMN_BYTES)
    return context.get_dummy_value()


@intrinsic
def get_first_lane(typing: Any, tile: Any) -> Any:
    """Return the scalar in a constant tile, for a branch that is uniform over its nodes."""

    def emit_code(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        return builder.load(builder.bitcast(values[0], tile.column.llvm_type.element.as_pointer()))

    return tile.column.dtype(tile), emit_code
