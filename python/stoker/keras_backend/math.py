"""keras.ops.math."""

from typing import Any

from stoker._core import Array, ops
from stoker.keras_backend._unsupported import unsupported

__getattr__ = unsupported

erf = ops.erf
erfinv = ops.erfinv
logsumexp = ops.logsumexp
rsqrt = ops.rsqrt


def top_k(x: Any, k: int, sorted: bool = True) -> tuple[Array, Array]:
    return ops.top_k(x, k)


def in_top_k(targets: Any, predictions: Any, k: int) -> Array:
    own = ops.take_along_axis(predictions, ops.expand_dims(Array(targets, "int32"), -1), -1)
    return (ops.sum(ops.greater(predictions, own), -1) < k) & ops.isfinite(own[..., 0])


def segment_sum(data: Any, segment_ids: Any, num_segments: int | None = None, sorted: bool = False) -> Array:
    values, ids = Array(data), Array(segment_ids)
    count = int(ids.max()) + 1 if num_segments is None else num_segments
    # Rows of no segment go to a spare one, which is dropped.
    ids = ops.where((ids >= 0) & (ids < count), ids, count)
    totals = ops.zeros((count + 1, *values.shape[ids.ndim :]), values.dtype)
    return ops.scatter_update(totals, ids[..., None], values, "add")[:count]
