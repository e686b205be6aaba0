"""Losses, and the encodings of labels."""

import math
from typing import Any

from keras.src.backend.common import standardize_dtype
from keras.src.backend.config import epsilon

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import refuse_sparse, widened
from stoker._keras.ops.core import convert_to_tensor
from stoker._keras.ops.nn.activations import remembered_logits
from stoker._keras.ops.nn.void_labels import finite_where_void, labels_where_void


def _clipped(probabilities: Array) -> Array:
    return ops.clip(probabilities, epsilon(), 1 - epsilon())


def _class_logits(output: Array, from_logits: bool, axis: int) -> Array | None:
    if output.ndim == 0:
        raise ValueError(
            "The predictions must be at least rank 1, with an axis of classes, but are a scalar."
        )
    return output if from_logits else remembered_logits(output, axis % output.ndim)


def _log_probabilities(output: Array, axis: int) -> Array:
    total = ops.sum(output, axis, keepdims=True)
    return ops.log(_clipped(output / ops.where(total == 0, 1, total)))  # a mask may leave no class


def categorical_crossentropy(target: Any, output: Any, from_logits: bool = False, axis: int = -1) -> Array:
    output = convert_to_tensor(output)
    target = convert_to_tensor(target, output.dtype)
    logits = _class_logits(output, from_logits, axis)
    if target.shape != output.shape:
        return ops.cross_entropy(output, target, axis)  # which says what is wrong
    if logits is None:
        return -ops.sum(target * _log_probabilities(output, axis), axis)
    logits = finite_where_void(logits, axis)
    if from_logits:
        return ops.cross_entropy(logits, target, axis)
    # Keras clips a probability of 0, so a masked class with a smoothed target has a finite loss.
    logarithms = ops.log_softmax(logits, axis)
    return -ops.sum(target * ops.where(logarithms == -math.inf, math.log(epsilon()), logarithms), axis)


def sparse_categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Array:
    output, target = convert_to_tensor(output), convert_to_tensor(target)
    logits = _class_logits(output, from_logits, axis)
    if target.ndim == output.ndim and target.shape[axis] == 1:
        target = target.squeeze(axis)
    logits = _log_probabilities(output, axis) if logits is None else finite_where_void(logits, axis)
    return ops.sparse_cross_entropy(logits, labels_where_void(target, output.shape[axis]), axis)


def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Array:
    output = convert_to_tensor(output)
    logits = output if from_logits else remembered_logits(output, None)
    if logits is None:
        clipped = _clipped(output)
        logits = ops.log(clipped) - ops.log1p(-clipped)
    elif not from_logits:  # as above, a probability of 0 or 1 is clipped
        logits = ops.where(abs(logits) == math.inf, ops.sign(logits) * -math.log(epsilon()), logits)
    return ops.binary_cross_entropy(logits, target)


def one_hot(x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Array:
    if sparse:
        refuse_sparse()
    return ops.one_hot(x, num_classes, axis, standardize_dtype(dtype))


def multi_hot(x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Array:
    return ops.max(one_hot(x, num_classes, axis, dtype, sparse), 1 if Array(x).ndim > 1 else 0)


def ctc_loss(target: Any, output: Any, target_length: Any, output_length: Any, mask_index: int = 0) -> Array:
    labels, lengths = Array(target), Array(target_length)
    if labels.ndim == 2 and lengths.size == len(labels):  # or else the engine says what is wrong
        labels = ops.where(ops.arange(labels.shape[1]) < lengths.reshape(-1, 1), labels, 0)
    labels = parts.exact_cast(labels, "int32", "ctc_loss: label", "Correct the data.")
    return parts.ctc_loss(widened(output), output_length, labels, target_length, mask_index)


def ctc_decode(
    inputs: Any,
    sequence_lengths: Any,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> tuple[Array, Array]:
    logits = widened(inputs)
    blank = logits.shape[-1] - 1 if mask_index is None else mask_index
    if strategy == "greedy":
        return parts.ctc_decode_greedily(logits, sequence_lengths, merge_repeated, blank)
    if strategy == "beam_search":
        return parts.ctc_decode_by_beam(logits, sequence_lengths, beam_width, top_paths, blank)
    raise ValueError(f"Invalid strategy {strategy}. Choose 'greedy' or 'beam_search'.")


def psnr(x1: Any, x2: Any, max_val: Any) -> Array:
    a, b = widened(x1), widened(x2)
    if a.shape != b.shape:
        raise ValueError(f"psnr: the images must have one shape, but have {a.shape} and {b.shape}.")
    return 20 * ops.log10(Array(max_val, a.dtype)) - 10 * ops.log10(ops.mean(ops.square(a - b)))
