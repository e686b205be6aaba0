"""tf.experimental.numpy. Unlike the rest of TensorFlow it promotes, and its default float is float64."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from stoker._core import Array, ops
from stoker._tensorflow.ops import creation, elementwise, linalg
from stoker._tensorflow.ops.arguments import TensorLike, axes, dtype_name, has_dtype, is_inexact, tensor


def _result_type(*values: Any) -> str:
    """TensorFlow's own rule, which its settings can change."""
    kinds = [tf.as_dtype(tensor(x).dtype) if has_dtype(x) and not isinstance(x, type) else x for x in values]
    return dtype_name(tf.experimental.numpy.result_type(*kinds))


def asarray(x: TensorLike, dtype: Any = None) -> Array:
    name = _result_type(x if dtype is None else dtype)
    return elementwise.cast(x if has_dtype(x) else np.asarray(x), name)


def promoted(*values: Any) -> list[Array]:
    dtype = _result_type(*values)
    return [asarray(x, dtype) for x in values]


def as_float(value: TensorLike) -> Array:
    return x if is_inexact(x := asarray(value)) else asarray(x, float)


def unary(function: Callable[[Array], Array]) -> Callable[[Any], Array]:
    return lambda x: function(asarray(x))


def of_floats(function: Callable[[Array], Array]) -> Callable[[Any], Array]:
    return lambda x: function(as_float(x))


def binary(function: Callable[[Array, Array], Array]) -> Callable[[Any, Any], Array]:
    return lambda x, y: function(*promoted(x, y))


def with_axis(function: Callable[[Array, Any], Array]) -> Callable[[Any, Any], Array]:
    return lambda x, axis: function(asarray(x), axis)


def _summand(value: TensorLike, dtype: Any) -> Array:
    x = asarray(value, dtype)
    return x if dtype is not None or is_inexact(x) else asarray(x, "uint64" if x.dtype.kind == "u" else int)


def total(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, axis, dtype, keepdims: function(_summand(x, dtype), axes(axis), bool(keepdims))


def reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, axis, keepdims: function(asarray(x), axes(axis), bool(keepdims))


def _refuse_out(out: Any) -> None:
    if out is not None:
        raise ValueError("A tensor cannot write to `out`. Use the result that is returned.")


def mean(x: TensorLike, axis: Any, dtype: Any, out: Any, keepdims: Any) -> Array:
    _refuse_out(out)
    return ops.mean(as_float(asarray(x, dtype)), axes(axis), bool(keepdims))


def var(x: TensorLike, axis: Any, dtype: Any, out: Any, ddof: int, keepdims: Any) -> Array:
    _refuse_out(out)
    x = as_float(asarray(x, dtype))
    variance = ops.var(x, axes(axis), bool(keepdims))
    return variance * (x.size / (x.size - ddof * variance.size)) if ddof else variance


def std(x: TensorLike, axis: Any, keepdims: Any) -> Array:
    return ops.sqrt(var(x, axis, None, None, 0, keepdims))


def divide(x: TensorLike, y: TensorLike) -> Array:
    return ops.divide(*map(as_float, promoted(x, y)))


def tensordot(a: TensorLike, b: TensorLike, over: Any) -> Array:
    a, b = promoted(a, b)
    return linalg.tensordot(a, b, over)


def clip(x: TensorLike, low: Any, high: Any) -> Array:
    if low is None or high is None:
        return binary(elementwise.minimum if low is None else elementwise.maximum)(
            x, high if low is None else low
        )
    return elementwise.clip_by_value(*promoted(x, low, high))


def where(condition: TensorLike, x: TensorLike, y: TensorLike) -> Any:
    if x is None and y is None:
        return [places.astype("int64") for places in ops.nonzero(tensor(condition))]
    return ops.where(tensor(condition).astype("bool"), *promoted(x, y))


def filled(value: int) -> Callable[[Any, Any], Array]:
    return lambda shape, dtype: creation.filled(value)(shape, _result_type(dtype or float))


def filled_like(value: int) -> Callable[[Any, Any], Array]:
    return lambda x, dtype: creation.filled_like(value)(asarray(x, dtype), None)


def arange(start: Any, stop: Any, step: Any, dtype: Any) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    values = np.arange(*(asarray(x).item() for x in (start, stop, step)))
    return asarray(values, dtype or _result_type(start, stop, step))
