"""Elementwise functions that are short formulas over the engine's."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
from keras.src.backend.common import standardize_dtype
from keras.src.backend.common.backend_utils import vectorize_impl

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import as_float, is_float, widened
from stoker._keras.ops.transforms import vectorized_map

absolute = ops.abs
true_divide = ops.divide
bitwise_invert = bitwise_not = ops.invert
bitwise_left_shift = ops.left_shift
bitwise_right_shift = ops.right_shift
conj = ops.conjugate


def fabs(x: Any) -> Array:
    return abs(as_float(x))


def trunc(x: Any) -> Array:
    x = Array(x)
    return ops.trunc(x) if is_float(x) else x


def clip(x: Any, x_min: Any, x_max: Any) -> Array:
    x = Array(x)
    x = x.astype("int32") if x.dtype.name == "bool" else x
    if x_min is not None and x_max is not None:
        return ops.clip(x, x_min, x_max)
    x = x if x_min is None else ops.maximum(x, x_min)
    return x if x_max is None else ops.minimum(x, x_max)


def angle(x: Any) -> Array:
    x = as_float(x)
    return ops.arctan2(ops.imag(x), ops.real(x))


def deg2rad(x: Any) -> Array:
    return (widened(x) * (math.pi / 180)).astype(as_float(x).dtype)


def rad2deg(x: Any) -> Array:
    return (widened(x) * (180 / math.pi)).astype(as_float(x).dtype)


def sinc(x: Any) -> Array:
    turns = widened(x)
    # Near zero the quotient's gradient cancels to noise, so the series takes over.
    is_near = abs(turns) < (0.01 if turns.dtype.itemsize > 4 else 0.1)
    near, far = ops.square(math.pi * ops.where(is_near, turns, 0)), ops.where(is_near, 1, turns)
    series = 1 - near / 6 * (1 - near / 20 * (1 - near / 42))
    angles = math.pi * (far - 2 * ops.rint(far / 2))
    return ops.where(is_near, series, ops.sin(angles) / far / math.pi).astype(as_float(x).dtype)


def heaviside(x1: Any, x2: Any) -> Array:
    step = ops.where(ops.isnan(x1), x1, ops.greater(x1, 0).astype(Array(x1).dtype))
    return as_float(ops.where(ops.equal(x1, 0), x2, step))


def fmax(x1: Any, x2: Any) -> Array:
    return ops.where(ops.greater(x1, x2) | ops.isnan(x2), x1, x2)


def fmin(x1: Any, x2: Any) -> Array:
    return ops.where(ops.less(x1, x2) | ops.isnan(x2), x1, x2)


def lcm(x1: Any, x2: Any) -> Array:
    return ops.abs(ops.floor_divide(x1, ops.gcd(x1, x2))) * ops.abs(x2)


def ldexp(x1: Any, x2: Any) -> Array:
    exponent = Array(x2)
    if exponent.dtype.kind not in "iu":
        raise TypeError(f"ldexp: the exponent must be an integer type, but is {exponent.dtype}.")
    x = widened(x1)
    # In three finite factors, since the power alone may overflow where the product does not.
    reach = 3 * (ml_dtypes.finfo(x.dtype).maxexp - 2)  # type: ignore[no-untyped-call]
    whole = ops.clip(exponent.astype(x.dtype), -reach, reach)
    third = ops.trunc(whole / 3)
    half_rest = ops.trunc((whole - third) / 2)
    for part in (third, half_rest, whole - third - half_rest):
        x = x * ops.power(2, part)
    return x.astype(as_float(x1).dtype)


def logaddexp2(x1: Any, x2: Any) -> Array:
    is_first = ops.greater(x1, x2)
    larger, smaller = as_float(ops.where(is_first, x1, x2)), widened(ops.where(is_first, x2, x1))
    has_no_gap = ops.isinf(larger) & ops.equal(x1, x2)
    gap = ops.where(has_no_gap, 0, smaller - larger)
    total = (larger + ops.log1p(ops.exp2(gap)) / math.log(2)).astype(larger.dtype)
    return ops.where(has_no_gap, ops.maximum(x1, x2), total)


def allclose(x1: Any, x2: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Array:
    return ops.all(ops.isclose(x1, x2, rtol, atol, equal_nan))


def isneginf(x: Any) -> Array:
    return ops.equal(x, -math.inf)


def isposinf(x: Any) -> Array:
    return ops.equal(x, math.inf)


def isreal(x: Any) -> Array:
    return ops.equal(ops.imag(x), 0)


def nan_to_num(x: Any, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Array:
    x = Array(x)
    if not is_float(x):
        return Array(x)
    largest = float(ml_dtypes.finfo(x.dtype).max)  # type: ignore[no-untyped-call]
    result = ops.where(isposinf(x), largest if posinf is None else posinf, x)
    result = ops.where(isneginf(x), -largest if neginf is None else neginf, result)
    return ops.where(ops.isnan(x), nan, result)


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    if len(condlist) != len(choicelist):
        raise ValueError(f"select: {len(condlist)} conditions need as many choices, not {len(choicelist)}.")
    result = default
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = ops.where(condition, choice, result)
    return Array(result)


def view(x: Any, dtype: Any = None) -> Array:
    return Array(x) if dtype is None else parts.view(x, standardize_dtype(dtype))


def vectorize(pyfunc: Callable[..., Any], *, excluded: Any = None, signature: str | None = None) -> Any:
    def mapped(function: Callable[..., Any], in_axes: Sequence[int | None]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            varying = {i: args[i] for i, axis in enumerate(in_axes) if axis is not None}
            return vectorized_map(lambda x: function(*(x.get(i, a) for i, a in enumerate(args))), varying)

        return call

    return vectorize_impl(pyfunc, mapped, excluded=excluded, signature=signature)
