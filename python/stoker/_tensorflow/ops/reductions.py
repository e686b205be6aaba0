"""Reductions, running totals, orders and segments."""

import math
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from stoker._core import Array, ops, parts
from stoker._keras.ops import math as keras_math
from stoker._keras.ops.arguments import chosen
from stoker._tensorflow.ops.arguments import (
    TensorLike,
    along,
    axes,
    booleans,
    dtype_name,
    floats,
    is_inexact,
    same_dtype,
    tensor,
)

Reduction = Callable[[Any, Any, Any], Array]

TopK = namedtuple("TopK", "values indices")
Unique = namedtuple("Unique", "y idx")
Counted = namedtuple("Counted", "y idx count")


def _numbers(value: TensorLike) -> Array:
    if (x := tensor(value)).dtype.name == "bool":
        raise TypeError("The tensor is bool, but must hold numbers. Use tf.cast.")
    return x


def reduction(function: Reduction, read: Callable[[Any], Array] = _numbers) -> Reduction:
    """Its result has the dtype of its argument."""

    def reduce(x: TensorLike, axis: Any, keepdims: Any) -> Array:
        x = read(x)
        return function(x, axes(axis), bool(keepdims)).astype(x.dtype)

    return reduce


def _limit(x: Array, sign: int) -> Any:
    dtype = tf.as_dtype(x.dtype)
    return sign * math.inf if is_inexact(x) else int(dtype.max if sign > 0 else dtype.min)


def _extreme(function: Reduction, sign: int) -> Reduction:
    def reduce(x: Array, axis: Any, keepdims: bool) -> Array:
        if x.size:
            return function(x, axis, keepdims)
        return ops.full(ops.sum(x, axis, keepdims).shape, _limit(x, -sign), x.dtype)

    return reduction(reduce)


def _mean(x: Array, axis: Any, keepdims: bool) -> Array:
    if is_inexact(x):
        return ops.mean(x, axis, keepdims)
    total = ops.sum(x.astype("int64"), axis, keepdims)
    return ops.sign(total) * (abs(total) // max(x.size // max(total.size, 1), 1))


reduce_sum, reduce_prod, reduce_mean = reduction(ops.sum), reduction(ops.prod), reduction(_mean)
reduce_max, reduce_min = _extreme(ops.max, 1), _extreme(ops.min, -1)
reduce_all, reduce_any = reduction(ops.all, booleans), reduction(ops.any, booleans)
reduce_variance, reduce_logsumexp = reduction(ops.var, floats), reduction(ops.logsumexp, floats)


def count_nonzero(x: TensorLike, axis: Any, keepdims: Any, dtype: Any) -> Array:
    return ops.sum(tensor(x) != 0, axes(axis), bool(keepdims)).astype(dtype_name(dtype))


def position(find: Callable[..., Array]) -> Reduction:
    return lambda x, axis, dtype: find(tensor(x), 0 if axis is None else int(axis)).astype(dtype_name(dtype))


def running(accumulate: Callable[[Array, int], Array], neutral: int) -> Callable[..., Array]:
    def run(x: TensorLike, axis: Any, exclusive: bool, reverse: bool) -> Array:
        x, axis = _numbers(x), int(axis)
        x = ops.flip(x, axis) if reverse else x
        if exclusive:
            start = ops.full(x[along(axis, slice(1))].shape, neutral, x.dtype)
            x = ops.concatenate([start, x[along(axis, slice(-1))]], axis)
        totals = accumulate(x, axis).astype(x.dtype)
        return ops.flip(totals, axis) if reverse else totals

    return run


def argsort(x: TensorLike, axis: Any, direction: str, stable: bool = True) -> Array:
    is_descending = chosen("direction", direction, {"ASCENDING": False, "DESCENDING": True})
    x, axis = tensor(x), int(axis)
    if not is_descending:
        return ops.argsort(x, axis)
    return (
        int(x.shape[axis]) - 1 - ops.flip(ops.argsort(ops.flip(x, axis), axis), axis)
    )  # equals keep their order


def sort(x: TensorLike, axis: Any, direction: str) -> Array:
    return ops.take_along_axis(tensor(x), argsort(x, axis, direction), int(axis))


def top_k(x: TensorLike, k: Any, is_sorted: bool, dtype: Any) -> Any:
    values, indices = ops.top_k(tensor(x), int(k))
    return TopK(values, indices.astype(dtype_name(dtype)))


def in_top_k(targets: TensorLike, predictions: TensorLike, k: Any) -> Array:
    scores = floats(predictions)
    return keras_math.in_top_k(tensor(targets), scores, int(k)) & ops.all(ops.isfinite(scores), -1)


def searchsorted(sequence: Any, values: Any, side: str, dtype: Any) -> Array:
    sequence, values = same_dtype(sequence, values)
    is_after = chosen("side", side, {"left": False, "right": True})
    if sequence.ndim == 1:
        return parts.searchsorted(sequence, values, is_after).astype(dtype_name(dtype))
    is_before = ops.less_equal if is_after else ops.less
    return ops.sum(is_before(sequence[..., None, :], values[..., None]), -1).astype(dtype_name(dtype))


def unique_with_counts(x: TensorLike, dtype: Any) -> Any:
    """In the order in which they first appear."""
    values, first, inverse, counts = parts.unique(tensor(x), None)
    order, dtype = ops.argsort(first), dtype_name(dtype)
    return Counted(values[order], ops.argsort(order)[inverse].astype(dtype), counts[order].astype(dtype))


def unique(x: TensorLike, dtype: Any) -> Any:
    return Unique(*unique_with_counts(x, dtype)[:2])


def _segments(function: Callable[..., Array], data: TensorLike, ids: Any, count: Any) -> Array:
    return function(tensor(data), tensor(ids), int(count))


def segment_sum(data: TensorLike, ids: Any, count: Any) -> Array:
    return _segments(keras_math.segment_sum, data, ids, count)


def segment_prod(data: TensorLike, ids: Any, count: Any) -> Array:
    return _segments(keras_math.segment_prod, data, ids, count)


def _segment_sizes(data: TensorLike, ids: Any, count: Any) -> Array:
    data, ids = tensor(data), tensor(ids)
    return segment_sum(ops.ones((*ids.shape, *[1] * (data.ndim - ids.ndim)), data.dtype), ids, count)


def segment_mean(data: TensorLike, ids: Any, count: Any) -> Array:
    return segment_sum(data, ids, count) / ops.maximum(_segment_sizes(data, ids, count), 1)


def segment_sqrt_n(data: TensorLike, ids: Any, count: Any) -> Array:
    return segment_sum(data, ids, count) * ops.rsqrt(ops.maximum(_segment_sizes(data, ids, count), 1))


def segment_max(data: TensorLike, ids: Any, count: Any) -> Array:
    found = _segments(keras_math.segment_max, data, ids, count)
    return ops.where(
        _segment_sizes(data, ids, count) > 0, found, tensor(tf.as_dtype(found.dtype).min, found.dtype)
    )


def segment_min(data: TensorLike, ids: Any, count: Any) -> Array:
    found = _segments(keras_math.segment_min, data, ids, count)
    return ops.where(
        _segment_sizes(data, ids, count) > 0, found, tensor(tf.as_dtype(found.dtype).max, found.dtype)
    )


def of_sorted_segments(function: Reduction, empty: int = 0) -> Callable[[Any, Any], Array]:
    def reduce(data: TensorLike, ids: Any) -> Array:
        count = int(reduce_max(ids, None, False)) + 1 if tensor(ids).size else 0
        return ops.where(_segment_sizes(data, ids, count) > 0, function(data, ids, count), empty)

    return reduce


def bincount(x: TensorLike, weights: Any, least: Any, most: Any, dtype: Any) -> Array:
    x = tensor(x)
    count = most
    if least is None or most is None or int(least) < int(most):
        count = max(int(x.max()) + 1 if x.size else 0, 0 if least is None else int(least))
        count = count if most is None else min(count, int(most))
    return segment_sum(ops.ones(x.shape, dtype_name(dtype)) if weights is None else weights, x, count)


def histogram_bins(x: TensorLike, ends: Any, count: Any, dtype: Any) -> Array:
    x, (low, high) = tensor(x), tensor(ends, tensor(x).dtype)
    return ops.clip(ops.floor((x - low) / (high - low) * int(count)), 0, int(count) - 1).astype(
        dtype_name(dtype)
    )


def histogram(x: TensorLike, ends: Any, count: Any, dtype: Any) -> Array:
    return bincount(histogram_bins(x, ends, count, "int32"), None, count, count, dtype)


def confusion_matrix(
    labels: TensorLike, predictions: TensorLike, classes: Any, weights: Any, dtype: Any
) -> Array:
    pairs = ops.stack([tensor(x).astype("int32").flatten() for x in (labels, predictions)], 1)
    classes, dtype = int(pairs.max()) + 1 if classes is None else int(classes), dtype_name(dtype)
    pairs = parts.checked_choices(pairs, classes, "confusion_matrix: label", "Raise num_classes.")
    counts = ops.ones(len(pairs), dtype) if weights is None else tensor(weights).astype(dtype).flatten()
    return ops.scatter_update(ops.zeros((classes, classes), dtype), pairs, counts, "add")
