"""keras.ops.math."""

import math
from typing import Any

import ml_dtypes

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import as_float, is_float
from stoker._keras.ops.fourier import as_complex
from stoker._keras.ops.fourier import fft as fft
from stoker._keras.ops.fourier import fft2 as fft2
from stoker._keras.ops.fourier import ifft2 as ifft2
from stoker._keras.ops.fourier import irfft as irfft
from stoker._keras.ops.fourier import istft as istft
from stoker._keras.ops.fourier import rfft as rfft
from stoker._keras.ops.fourier import stft as stft
from stoker._keras.ops.gamma import gammainc as gammainc
from stoker._keras.ops.gamma import lgamma as lgamma
from stoker._keras.ops.linalg import slogdet
from stoker._keras.ops.norms import root

erf = ops.erf
erfc = ops.erfc
erfinv = ops.erfinv
logsumexp = ops.logsumexp
rsqrt = ops.rsqrt
_get_complex_tensor_from_tuple = as_complex  # keras.ops.polar calls it


def top_k(x: Any, k: int, sorted: bool = True, is_stable: bool = True) -> tuple[Array, Array]:
    return ops.top_k(x, k)


def in_top_k(targets: Any, predictions: Any, k: int) -> Array:
    """A target that is no class, such as a void label, is not among them."""
    scores = Array(predictions)
    labels = parts.choices_or_none(targets, scores.shape[-1], "in_top_k: label")
    own = ops.take_along_axis(scores, ops.maximum(labels, 0)[..., None], -1)
    return (ops.sum(scores > own, -1) < k) & ops.isfinite(own[..., 0]) & (labels >= 0)


def _by_segment(
    data: Any, segment_ids: Any, num_segments: int | None, reduction: str, neutral: float
) -> Array:
    values, ids = Array(data), Array(segment_ids)
    count = int(ids.max()) + 1 if num_segments is None else num_segments
    if math.isinf(neutral) and not is_float(values):
        limits = ml_dtypes.iinfo(values.dtype)  # type: ignore[no-untyped-call]
        neutral = int(limits.max if neutral > 0 else limits.min)
    # Rows of no segment go to a spare one, which is dropped.
    ids = ops.where((ids >= 0) & (ids < count), ids, count)
    start = ops.full((count + 1, *values.shape[ids.ndim :]), neutral, values.dtype)
    return ops.scatter_update(start, ids[..., None], values, reduction)[:count]


def segment_sum(data: Any, segment_ids: Any, num_segments: int | None = None, sorted: bool = False) -> Array:
    return _by_segment(data, segment_ids, num_segments, "add", 0)


def segment_prod(data: Any, segment_ids: Any, num_segments: int | None = None, sorted: bool = False) -> Array:
    return _by_segment(data, segment_ids, num_segments, "mul", 1)


def segment_max(data: Any, segment_ids: Any, num_segments: int | None = None, sorted: bool = False) -> Array:
    return _by_segment(data, segment_ids, num_segments, "max", -math.inf)


def segment_min(data: Any, segment_ids: Any, num_segments: int | None = None, sorted: bool = False) -> Array:
    return _by_segment(data, segment_ids, num_segments, "min", math.inf)


def cdist(x: Any, y: Any) -> Array:
    a, b = as_float(x), as_float(y)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise ValueError(
            f"cdist: needs matrices whose rows have one length, but got {a.shape} and {b.shape}."
        )
    return root(ops.sum(ops.square(a[..., None, :] - b[..., None, :, :]), -1))


def extract_sequences(x: Any, sequence_length: int, sequence_stride: int) -> Array:
    return parts.sliding_windows(x, -1, sequence_length, sequence_stride)


def logdet(x: Any) -> Array:
    return slogdet(x)[1]
