"""Reductions, and their variants that skip NaN."""

import math
from typing import Any

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import as_float, chosen, is_float, widened
from stoker._keras.ops.core import convert_to_tensor
from stoker._keras.ops.norms import root, unit_for_squares

_METHODS = {name.lower(): method for name, method in parts.Between.__members__.items()}

amax = ops.max
amin = ops.min


def _extreme(reduce: Any, combine: Any, x: Any, axis: Any, keepdims: bool, initial: Any) -> Array:
    x = Array(x)
    if initial is not None and x.size == 0:
        return ops.full(ops.sum(x, axis, keepdims).shape, initial, x.dtype)
    result: Array = reduce(x, axis, keepdims)
    return result if initial is None else combine(result, Array(initial, x.dtype))


def max(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Array:
    return _extreme(ops.max, ops.maximum, x, axis, keepdims, initial)


def min(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Array:
    return _extreme(ops.min, ops.minimum, x, axis, keepdims, initial)


def ptp(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return ops.max(x, axis, keepdims) - ops.min(x, axis, keepdims)


def prod(x: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Array:
    return convert_to_tensor(ops.prod(convert_to_tensor(x, dtype), axis, keepdims), dtype)


def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Array:
    return ops.cumsum(convert_to_tensor(x, dtype), axis)


def cumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Array:
    return ops.cumprod(convert_to_tensor(x, dtype), axis)


def _deviation(variance: Any, x: Any, axis: Any, keepdims: bool) -> Array:
    wide = widened(x)
    unit = unit_for_squares(wide, axis)
    scaled = root(variance(wide / unit, axis, keepdims))
    return (scaled * unit.reshape(scaled.shape)).astype(as_float(x).dtype)


def std(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return _deviation(ops.var, x, axis, keepdims)


def average(x: Any, axis: Any = None, weights: Any = None) -> Array:
    if weights is None:
        return ops.mean(x, axis)
    x, weights = Array(x), Array(weights)
    if weights.shape != x.shape:
        if axis is None or weights.shape != tuple(x.shape[a] for a in Array(axis).flatten()):
            raise ValueError(
                f"average: weights of shape {weights.shape} fit neither the array, {x.shape}, "
                f"nor its axis {axis}."
            )
        spread = weights.reshape(*weights.shape, *[1] * (x.ndim - weights.ndim))
        weights = ops.broadcast_to(ops.moveaxis(spread, range(weights.ndim), axis), x.shape)
    result = ops.sum(widened(x) * weights, axis) / ops.sum(widened(weights), axis)
    return result.astype(as_float(x.flatten()[:0] * weights.flatten()[:0]).dtype)


def quantile(x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False) -> Array:
    return parts.quantile(x, q, axis, keepdims, chosen("method", method, _METHODS), False)


def nanquantile(x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False) -> Array:
    return parts.quantile(x, q, axis, keepdims, chosen("method", method, _METHODS), True)


def percentile(x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False) -> Array:
    return quantile(x, widened(q) / 100, axis, method, keepdims)


def nanpercentile(x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False) -> Array:
    return nanquantile(x, widened(q) / 100, axis, method, keepdims)


def median(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return quantile(x, 0.5, axis, keepdims=keepdims)


def nanmedian(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return nanquantile(x, 0.5, axis, keepdims=keepdims)


def _filled(x: Any, value: float) -> Array:
    array = Array(x)
    return ops.where(ops.isnan(array), value, array) if is_float(array) else array


def nansum(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return ops.sum(_filled(x, 0), axis, keepdims)


def nanprod(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return ops.prod(_filled(x, 1), axis, keepdims)


def nancumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Array:
    return cumsum(_filled(x, 0), axis, dtype)


def nancumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Array:
    return cumprod(_filled(x, 1), axis, dtype)


def _nan_extreme(reduce: Any, x: Any, neutral: float, axis: Any, keepdims: bool) -> Array:
    result: Array = reduce(_filled(x, neutral), axis, keepdims)
    return ops.where(ops.all(ops.isnan(x), axis, keepdims), math.nan, result) if is_float(result) else result


def nanmax(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return _nan_extreme(ops.max, x, -math.inf, axis, keepdims)


def nanmin(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return _nan_extreme(ops.min, x, math.inf, axis, keepdims)


def nanmean(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    mean = nansum(widened(x), axis, keepdims) / ops.sum(~ops.isnan(x), axis, keepdims)
    return mean.astype(as_float(x).dtype)


def nanvar(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    wide, missing = widened(x), ops.isnan(x)
    centred = ops.where(missing, 0, wide - nanmean(wide, axis, True))
    variance = ops.sum(ops.square(centred), axis, keepdims) / ops.sum(~missing, axis, keepdims)
    return variance.astype(as_float(x).dtype)


def nanstd(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return _deviation(nanvar, x, axis, keepdims)
