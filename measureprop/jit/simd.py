"""The lane-wise functions that steps call.

Each takes vectors, tiles or numbers (see `simd_types`), of which at least one is not a number.
`exp` and `log` are accurate to about 2 ulp, in float32 and in float64.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from measureprop.jit.simd_types import emit_intrinsic_call, lanewise

# ln 2 in two parts. The first has few bits, so that its product with an exponent is exact.
_LN2_HEAD = 355 / 512
_LN2_TAIL = -2.1219444005469058277e-4


def _make_constant(like: Any, value: float) -> Any:
    return ir.Constant(like.type, [value] * like.type.count)


def _get_float_info(x: Any) -> Any:
    return np.finfo(np.float32 if x.type.element == ir.FloatType() else np.float64)


def _emit_integer_cast(builder: Any, x: Any) -> Any:
    return builder.bitcast(x, ir.VectorType(ir.IntType(_get_float_info(x).bits), x.type.count))


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Evaluate a polynomial by Horner's rule. ``coefficients[0]`` is the constant term."""
    total = _make_constant(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = emit_intrinsic_call(builder, "fmuladd", total, x, _make_constant(x, coefficient))
    return total


@lanewise
def zeros_like(builder: Any, like: Any) -> Any:
    """Return a vector of zeros."""
    return _make_constant(like, 0.0)


@lanewise
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """Return the maximum, or `b` where either is NaN."""
    return _emit_maximum(builder, a, b)


@lanewise
def minimum(builder: Any, a: Any, b: Any) -> Any:
    """Return the minimum, or `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@lanewise
def where_positive(builder: Any, x: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes where ``x > 0``, and `if_false` in the others."""
    return builder.select(builder.fcmp_ordered(">", x, _make_constant(x, 0.0)), if_true, if_false)


@lanewise
def absolute(builder: Any, x: Any) -> Any:
    return emit_intrinsic_call(builder, "fabs", x)


@lanewise
def sqrt(builder: Any, x: Any) -> Any:
    return emit_intrinsic_call(builder, "sqrt", x)


@lanewise
def exp(builder: Any, x: Any) -> Any:
    """Return ``e ** max(x, -85)`` for ``x <= 88``, which is never zero or subnormal."""
    info = _get_float_info(x)
    x = _emit_maximum(builder, x, _make_constant(x, -85.0))
    # Adding this constant rounds x / ln 2 to an integer k, and leaves k in the lowest bits.
    rounding_bias = _make_constant(x, 1.5 * 2.0**info.nmant)
    shifted = emit_intrinsic_call(builder, "fmuladd", x, _make_constant(x, 1 / math.log(2)), rounding_bias)
    k = builder.fsub(shifted, rounding_bias)
    remainder = emit_intrinsic_call(builder, "fmuladd", k, _make_constant(x, -_LN2_HEAD), x)
    remainder = emit_intrinsic_call(builder, "fmuladd", k, _make_constant(x, -_LN2_TAIL), remainder)
    coefficients = [1 / math.factorial(n) for n in range(8 if info.bits == 32 else 14)]
    series_bits = _emit_integer_cast(builder, _emit_polynomial(builder, remainder, coefficients))
    exponent_bits = builder.shl(_emit_integer_cast(builder, shifted), _make_constant(series_bits, info.nmant))
    return builder.bitcast(builder.add(series_bits, exponent_bits), x.type)


@lanewise
def log(builder: Any, x: Any) -> Any:
    """Return the natural logarithm of ``max(x, 1e-37)``, so that ``0 * log(0)`` is 0."""
    info = _get_float_info(x)
    x = _emit_maximum(builder, x, _make_constant(x, 1e-37))
    # x = 2**k * f, with f between sqrt(1/2) and sqrt(2); then log f = 2 atanh((f - 1) / (f + 1)).
    bits = _emit_integer_cast(builder, x)
    shift = _make_constant(bits, info.nmant)
    k = builder.ashr(builder.sub(bits, _emit_integer_cast(builder, _make_constant(x, math.sqrt(0.5)))), shift)
    f = builder.bitcast(builder.sub(bits, builder.shl(k, shift)), x.type)
    s = builder.fdiv(builder.fsub(f, _make_constant(x, 1.0)), builder.fadd(f, _make_constant(x, 1.0)))
    coefficients = [2 / (2 * n + 1) for n in range(5 if info.bits == 32 else 11)]
    log_f = builder.fmul(s, _emit_polynomial(builder, builder.fmul(s, s), coefficients))
    ln2 = _make_constant(x, math.log(2))
    return emit_intrinsic_call(builder, "fmuladd", builder.sitofp(k, x.type), ln2, log_f)
