"""Activations, losses and normalisation."""

import math
from typing import Any

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import widened
from stoker._keras.ops.nn import activations
from stoker._tensorflow.ops.arguments import TensorLike, axes, floats, same_dtype, tensor
from stoker._tensorflow.ops.indexing import gather
from stoker._tensorflow.ops.linalg import clip_by_norm

_SELU_SCALE = 1.0507009873554805


def softmax(x: TensorLike, axis: Any) -> Array:
    return activations.softmax(floats(x), -1 if axis is None else int(axis))


def leaky_relu(x: TensorLike, alpha: Any) -> Array:
    x = tensor(x)
    x = x.astype("float32") if x.dtype.kind in "iu" else x
    return ops.where(x > 0, x, x * tensor(alpha, x.dtype).astype(x.dtype))


def selu(x: TensorLike) -> Array:
    """At 0 it has the slope of its positive side."""
    x = floats(x)
    return ops.where(x < 0, ops.selu(x), x * _SELU_SCALE)


def silu(x: TensorLike, beta: Any) -> Array:
    x = floats(x)
    return (
        ops.silu(x)
        if isinstance(beta, int | float) and beta == 1
        else x * ops.sigmoid(x * tensor(beta, x.dtype))
    )


def bias_add(x: TensorLike, bias: TensorLike, data_format: str | None) -> Array:
    x, bias = same_dtype(x, bias)
    is_first = data_format is not None and data_format.startswith("NC")
    if bias.shape != (x.shape[1 if is_first else -1],):
        raise ValueError(f"bias_add: a bias of shape {bias.shape} does not fit the channels of {x.shape}.")
    return x + (bias.reshape(-1, *[1] * (x.ndim - 2)) if is_first else bias)


def moments(x: TensorLike, over: Any, shift: Any, keepdims: Any) -> tuple[Array, Array]:
    x = floats(x)
    return ops.mean(x, axes(over), bool(keepdims)), ops.var(x, axes(over), bool(keepdims))


def weighted_moments(x: TensorLike, over: Any, weights: Any, keepdims: Any) -> tuple[Array, Array]:
    x, over = floats(x), axes(over)
    weights = ops.broadcast_to(tensor(weights).astype(x.dtype), x.shape)
    shares = ops.divide_no_nan(weights, weights.sum(over, True))
    mean = ops.sum(shares * x, over, True)
    variance = ops.sum(shares * ops.square(x - mean), over, bool(keepdims))
    return mean.reshape(variance.shape), variance


def batch_normalization(
    x: TensorLike, mean: Any, variance: Any, offset: Any, scale: Any, epsilon: Any
) -> Array:
    x = tensor(x)
    gain = ops.rsqrt(ops.add(*same_dtype(variance, epsilon)))
    gain = gain if scale is None else gain * tensor(scale, gain.dtype)
    shift = -tensor(mean, gain.dtype) * gain
    shift = shift if offset is None else shift + tensor(offset, gain.dtype)
    return x * gain.astype(x.dtype) + shift.astype(x.dtype)


def local_response_normalization(x: TensorLike, radius: int, bias: float, alpha: float, beta: float) -> Array:
    x = floats(x)
    squares = ops.pad(ops.square(x), [(0, 0)] * 3 + [(radius, radius)])
    return x * (bias + alpha * parts.sliding_windows(squares, -1, 2 * radius + 1, 1).sum(-1)) ** -beta


def embedding_lookup(table: Any, ids: Any, max_norm: Any) -> Array:
    if isinstance(table, list | tuple):
        if len(table) != 1:
            raise NotImplementedError("Stoker takes the table as one tensor, and not in shards.")
        table = table[0]
    rows = gather(table, ids)
    return rows if max_norm is None else clip_by_norm(rows, max_norm, range(tensor(ids).ndim, rows.ndim))


def _of_one_shape(function: str, labels: TensorLike, logits: TensorLike) -> list[Array]:
    logits, labels = same_dtype(logits, labels)
    if labels.shape != logits.shape:
        raise ValueError(
            f"{function}: labels and logits must have one shape, not {labels.shape} and {logits.shape}."
        )
    return [labels, logits]


def sigmoid_cross_entropy(labels: TensorLike, logits: TensorLike) -> Array:
    labels, logits = _of_one_shape("sigmoid_cross_entropy_with_logits", labels, logits)
    return ops.binary_cross_entropy(logits, labels)


def weighted_cross_entropy(labels: TensorLike, logits: TensorLike, weight: Any) -> Array:
    labels, logits = _of_one_shape("weighted_cross_entropy_with_logits", labels, logits)
    return (1 - labels) * logits + (1 + (tensor(weight, logits.dtype) - 1) * labels) * ops.softplus(-logits)


def softmax_cross_entropy(labels: TensorLike, logits: TensorLike, axis: Any) -> Array:
    logits, axis = floats(logits), -1 if axis is None else int(axis)
    wide = widened(logits)
    labels = ops.broadcast_to(tensor(labels).astype(wide.dtype), wide.shape)
    # TensorFlow's gradient is softmax - labels, even where the labels do not add up to 1.
    total = ops.logsumexp(wide, axis)
    missing = ops.stop_gradient(1 - labels.sum(axis)) * (total - ops.stop_gradient(total))
    return (ops.cross_entropy(wide, labels, axis) + missing).astype(logits.dtype)


def sparse_softmax_cross_entropy(labels: TensorLike, logits: TensorLike) -> Array:
    labels, logits = tensor(labels), floats(logits)
    if labels.dtype.kind not in "iu":
        raise TypeError(f"The labels are {labels.dtype.name}, but must be integers. Use tf.cast.")
    return ops.sparse_cross_entropy(logits, labels)


def log_poisson_loss(targets: TensorLike, logs: TensorLike, is_full: bool) -> Array:
    targets, logs = _of_one_shape("log_poisson_loss", targets, logs)
    loss = ops.exp(logs) - logs * targets
    if not is_full:
        return loss
    counts = ops.where(targets > 1, targets, 1)
    return loss + ops.where(
        targets > 1, (counts + 0.5) * ops.log(counts) - counts + math.log(2 * math.pi) / 2, 0
    )


def compute_average_loss(losses: Any, weights: Any, batch_size: Any) -> Array:
    """A step is traced for the whole batch, however many devices share it."""
    losses = floats(losses)
    count = len(losses) if batch_size is None else batch_size
    if weights is not None:
        weights = tensor(weights).astype(losses.dtype)
        weights = weights[..., 0] if weights.ndim > losses.ndim else weights
        losses = losses * (weights[..., None] if 0 < weights.ndim == losses.ndim - 1 else weights)
    return ops.divide_no_nan(losses.sum(), tensor(count).astype(losses.dtype))


def ctc_loss(
    labels: TensorLike,
    logits: TensorLike,
    label_lengths: Any,
    lengths: Any,
    is_time_major: bool,
    unique: Any,
    blank: Any,
) -> Array:
    logits = ops.swapaxes(floats(logits), 0, 1) if is_time_major else floats(logits)
    blank = int(blank or 0) % logits.shape[-1]
    return parts.ctc_loss(logits, tensor(lengths), tensor(labels), tensor(label_lengths), blank)
