"""Finding and counting elements."""

import math
from typing import Any

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import as_float, chosen, refuse_sparse, widened


def nonzero(x: Any) -> tuple[Array, ...]:
    return tuple(ops.nonzero(x))


def where(condition: Any, x1: Any = None, x2: Any = None) -> Array | tuple[Array, ...]:
    return nonzero(condition) if x1 is None and x2 is None else ops.where(condition, x1, x2)


def count_nonzero(x: Any, axis: Any = None) -> Array:
    return ops.sum(ops.not_equal(x, 0), axis)


def isin(x1: Any, x2: Any, assume_unique: bool = False, invert: bool = False) -> Array:
    return ops.isin(x1, x2) ^ invert


def searchsorted(sorted_sequence: Any, values: Any, side: str = "left") -> Array:
    return parts.searchsorted(sorted_sequence, values, chosen("side", side, {"left": False, "right": True}))


def digitize(x: Any, bins: Any) -> Array:
    edges = Array(bins, "float64") if Array(x).dtype == "float64" else Array(bins)
    if edges.size == 0:
        return ops.zeros(Array(x).shape, "int32")
    passed = parts.searchsorted(ops.sort(edges), x, True)
    return ops.where(edges[-1] < edges[0], edges.size - passed, passed)


def argsort(x: Any, axis: int | None = -1) -> Array:
    x = Array(x)
    return ops.argsort(x, axis if x.ndim else None)


def argpartition(x: Any, kth: int, axis: int | None = -1) -> Array:
    """A full order is a partition at every place."""
    return ops.argsort(x, axis)


def _skipping_nan(find: Any, x: Any, never_found: float, axis: int | None, keepdims: bool) -> Array:
    missing = ops.isnan(x)
    filled = ops.where(missing, never_found, x) if "float" in Array(x).dtype.name else x
    return ops.where(ops.all(missing, axis, keepdims), -1, find(filled, axis, keepdims))


def nanargmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Array:
    return _skipping_nan(ops.argmax, x, -math.inf, axis, keepdims)


def nanargmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Array:
    return _skipping_nan(ops.argmin, x, math.inf, axis, keepdims)


def bincount(x: Any, weights: Any = None, minlength: int = 0, sparse: bool = False) -> Array:
    if sparse:
        refuse_sparse()
    return ops.bincount(x, weights, minlength)


def histogram(x: Any, bins: Any = 10, range: Any = None) -> tuple[Array, Array]:
    values = widened(x).flatten()
    if Array(bins).ndim == 0:
        if range is None:
            range = (values.min(), values.max()) if values.size else (0, 1)
        low, high = (Array(end, values.dtype) for end in range)
        margin = ops.where(low == high, 0.5, 0)
        low, high = low - margin, high + margin
        inner = low + ops.arange(bins, dtype=values.dtype) * ((high - low) / bins)
        edges = ops.concatenate([inner, high[None]])
    else:
        edges = widened(bins)
    # The last bin holds its upper edge. The two outer ones, which are dropped, hold all that is outside.
    places = parts.searchsorted(edges, values, True) - (values == edges[-1])
    counts = ops.bincount(places, minlength=edges.size + 1)[1:-1]
    return counts.astype(values.dtype), edges.astype(as_float(x).dtype)


def unique(
    x: Any,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    size: int | None = None,
    fill_value: Any = None,
) -> Array | tuple[Array, ...]:
    x = Array(x)
    values, first, inverse, counts = parts.unique(
        x.flatten() if axis is None else ops.moveaxis(x, axis, 0), size
    )
    if fill_value is not None:
        is_found = (counts > 0).reshape(-1, *[1] * (values.ndim - 1))
        values = ops.where(is_found, values, Array(fill_value, x.dtype))
    if axis is None:
        inverse = inverse.reshape(x.shape)
    else:
        values = ops.moveaxis(values, 0, axis)
    extras = ((first, return_index), (inverse, return_inverse), (counts, return_counts))
    wanted = [array for array, is_wanted in extras if is_wanted]
    return (values, *wanted) if wanted else values
