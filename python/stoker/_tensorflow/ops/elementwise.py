"""Functions of each element, where TensorFlow's differ from the engine's."""

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from stoker import _core
from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import widened
from stoker._tensorflow.ops.arguments import (
    TensorLike,
    booleans,
    dtype_name,
    floats,
    has_dtype,
    is_inexact,
    same_dtype,
    tensor,
)

Unary = Callable[[Any], Array]
Binary = Callable[[Any, Any], Array]


def unary(function: Unary) -> Unary:
    return lambda x: function(tensor(x))


def of_floats(function: Unary) -> Unary:
    return lambda x: function(floats(x))


def binary(function: Binary) -> Binary:
    return lambda x, y: function(*same_dtype(x, y))


def logical(function: Binary) -> Binary:
    return lambda x, y: function(booleans(x), booleans(y))


def cast(x: TensorLike, dtype: Any) -> Array:
    x, name = tensor(x), dtype_name(dtype)
    return (ops.real(x) if x.dtype.kind == "c" and "complex" not in name else x).astype(name)


def saturate_cast(x: TensorLike, dtype: Any) -> Array:
    x, limits = tensor(x), tf.as_dtype(dtype)
    own, wanted = tf.as_dtype(x.dtype), dtype_name(dtype)
    if float(own.min) < float(limits.min):
        x = maximum(x, limits.min)
    if float(own.max) <= float(limits.max):
        return x.astype(wanted)
    return ops.where(x > Array(limits.max, x.dtype), Array(limits.max, wanted), x.astype(wanted))


def to_complex(real: TensorLike, imaginary: TensorLike) -> Array:
    real, imaginary = same_dtype(real, imaginary)
    shape = (real + imaginary).shape
    return parts.make_complex(ops.broadcast_to(real, shape), ops.broadcast_to(imaginary, shape))


def bitcast(x: TensorLike, dtype: Any) -> Array:
    x, size = tensor(x), tf.as_dtype(dtype).size
    viewed = parts.view(x[..., None] if size < x.dtype.itemsize else x, dtype_name(dtype))
    return ops.squeeze(viewed, -1) if size > x.dtype.itemsize else viewed


def absolute(x: TensorLike) -> Array:
    x = tensor(x)
    return ops.hypot(ops.real(x), ops.imag(x)) if x.dtype.kind == "c" else ops.abs(x)


def nearest_integer(x: TensorLike) -> Array:
    return ops.rint(x) if is_inexact(x := tensor(x)) else x


def maximum(x: TensorLike, y: TensorLike) -> Array:
    """At a tie the whole gradient goes to `x`. The engine's would share it."""
    x, y = same_dtype(x, y)
    return ops.where((x >= y) | ops.isnan(x), x, y)


def minimum(x: TensorLike, y: TensorLike) -> Array:
    x, y = same_dtype(x, y)
    return ops.where((x <= y) | ops.isnan(x), x, y)


def clip_by_value(x: TensorLike, low: Any, high: Any) -> Array:
    return maximum(minimum(tensor(x), high), low)


def divide(x: TensorLike, y: TensorLike) -> Array:
    if not has_dtype(x) and not has_dtype(y):
        x = tensor(x, "float32" if isinstance(y, float) else None)
    x, y = same_dtype(x, y)
    if is_inexact(x):
        return x / y
    dtype = "float32" if x.dtype.itemsize < 4 else "float64"
    return x.astype(dtype) / y.astype(dtype)


def truncated_quotient(x: TensorLike, y: TensorLike) -> Array:
    x, y = same_dtype(x, y)
    return ops.trunc(x / y) if is_inexact(x) else (x - ops.fmod(x, y)) // y


def power(x: TensorLike, y: TensorLike) -> Array:
    x, y = same_dtype(x, y)
    if not (y.is_traced or _core.is_differentiated(y)):
        return ops.power(x, y)
    # Where the base has no logarithm, the exponent's gradient is zero.
    is_positive = x > 0
    return ops.where(is_positive, ops.where(is_positive, x, 1) ** y, x ** ops.stop_gradient(y))


def zero_at_zero(function: Binary) -> Binary:
    """Gives 0 where the first operand is 0, whatever the second."""

    def guarded(x: TensorLike, y: TensorLike) -> Array:
        x, y = same_dtype(x, y)
        is_lost = (x == 0) & ~ops.isfinite(function(ops.stop_gradient(x), ops.stop_gradient(y)))
        return ops.where(is_lost, 0, function(x, ops.where(is_lost, 1, y)))

    return guarded


def digamma(x: TensorLike) -> Array:
    """Six steps up bring the asymptotic series to float32's precision. Negatives are reflected."""
    x = floats(x)
    wide = widened(x)
    is_low = wide < 0
    start, steps = ops.where(is_low, 1 - wide, wide), 6 if x.dtype.itemsize < 8 else 20
    far, t = start + steps, 1 / ops.square(start + steps)
    series = ops.log(far) - 0.5 / far - t * (1 / 12 - t * (1 / 120 - t * (1 / 252 - t / 240)))
    value = series - sum(1 / (start + i) for i in range(steps))
    value = ops.where(is_low, value - math.pi / ops.tan(math.pi * ops.where(is_low, wide % 1, 0.25)), value)
    return ops.where((wide <= 0) & (wide % 1 == 0), math.nan, value).astype(x.dtype)


def add_n(inputs: Any) -> Array:
    terms = same_dtype(*inputs)
    if len(shapes := dict.fromkeys(tuple(x.shape) for x in terms)) > 1:
        raise ValueError(f"add_n: the tensors must have one shape, but have {list(shapes)}.")
    return functools.reduce(ops.add, terms)


def polyval(coefficients: Any, x: TensorLike) -> Array:
    x, *terms = same_dtype(x, *coefficients)
    return functools.reduce(lambda total, term: total * x + term, terms or [ops.zeros(x.shape, x.dtype)])


def where(condition: TensorLike, x: TensorLike, y: TensorLike) -> Array:
    if x is None and y is None:
        return ops.stack(ops.nonzero(tensor(condition)), 1).astype("int64")
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither.")
    return ops.where(booleans(condition), *same_dtype(x, y))
