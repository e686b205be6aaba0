"""Labels that a zero weight or a mask leaves out. They may be anything, such as 255, -1 or NaN.

Keras weights a loss only after it has computed it, so the weights reach the computation through a context.
"""

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from keras.src import tree

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import is_float, widened

_SAFE_TO_SQUARE = 1e15
_weights: ContextVar[tuple[Any, ...]] = ContextVar("weights", default=())


@contextlib.contextmanager
def weighted_by(*weights: Any) -> Iterator[None]:
    """Inside, a label is void where any of these weights or masks is zero."""
    token = _weights.set((*_weights.get(), *(w for w in weights if w is not None)))
    try:
        yield
    finally:
        _weights.reset(token)


def _aligned(weight: Array, shape: tuple[int, ...]) -> Array | None:
    """`weight` as it broadcasts to labels of `shape`, or None if the loss has given them another layout."""
    extents = weight.shape
    while len(extents) > len(shape) and extents[-1] == 1:
        extents = extents[:-1]
    missing = (1,) * (len(shape) - len(extents))
    for padded in (extents + missing, missing + extents):
        if len(padded) == len(shape) and all(a in (1, b) for a, b in zip(padded, shape, strict=True)):
            return weight.reshape(padded)
    return weight.reshape(shape) if weight.size == math.prod(shape) else None


def _find_void(shape: tuple[int, ...]) -> Array | None:
    void = None
    for given in _weights.get():
        is_nest = tree.is_nested(given) and not all(isinstance(w, int | float | list) for w in given)
        if not is_nest and (weight := _aligned(Array(given), shape)) is not None:
            void = weight == 0 if void is None else void | (weight == 0)
    return void


def labels_where_void(labels: Array, classes: int) -> Array:
    """With 0 for those that are void and no class. A loss that mixes rows still sees the rest."""
    if (void := _find_void(labels.shape)) is None:
        return labels
    values = widened(labels) if is_float(labels) else labels.astype("int64")
    is_class = (values >= 0) & (values < classes)
    if is_float(labels):
        is_class &= values == ops.trunc(values)
    return ops.where(void & ~is_class, 0, labels)


def targets_where_void(targets: Any, predictions: Any) -> Any:
    """With 0 for those that are void and would give a loss that is not finite: zero times that is NaN."""
    if not _weights.get() or not all(hasattr(x, "size") for x in (targets, predictions)):
        return targets
    if targets.dtype.kind != "f" or targets.size != predictions.size:  # classes have rules of their own
        return targets
    if (void := _find_void(targets.shape)) is None:
        return targets
    values = Array(targets, targets.dtype)
    return ops.where(void & ~(abs(widened(values)) < _SAFE_TO_SQUARE), 0, values)


def classes_or_none(labels: Array, classes: int, metric: str) -> Array:
    """As int32, with -1 for those that are no class. A fraction that counts is refused."""
    if is_float(labels) and (void := _find_void(labels.shape)) is not None:
        labels = ops.where(void & (labels != ops.trunc(labels)), -1, labels)
    return parts.choices_or_none(labels, classes, f"{metric}: label")


def finite_where_void(logits: Array, axis: int) -> Array:
    """A void row may have any class masked by -inf, and zero times an infinite loss would be NaN."""
    axis %= logits.ndim
    if (void := _find_void(logits.shape[:axis] + logits.shape[axis + 1 :])) is None:
        return logits
    far_below = -3e4 if logits.dtype.name == "float16" else -1e9
    return ops.where(ops.expand_dims(void, axis) & (logits == -math.inf), far_below, logits)
