"""Where Keras' losses and metrics alter a label, or would stop at one that does not count."""

from collections.abc import Callable
from typing import Any

from keras.src.backend.common.keras_tensor import any_symbolic_tensors
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import as_float, is_float, widened
from stoker._keras.ops.nn.void_labels import (
    classes_or_none,
    labels_where_void,
    targets_where_void,
    weighted_by,
)

Function = Callable[..., Any]


def _on_values(wrapper: Function) -> Callable[[Function], Function]:
    """Makes a patch of `wrapper(original, y_true, y_pred, ...)`, which symbolic tensors go past."""

    def patch(original: Function) -> Function:
        def wrapped(y_true: Any, y_pred: Any, *args: Any, **kwargs: Any) -> Any:
            if any_symbolic_tensors((y_true, y_pred)):
                return original(y_true, y_pred, *args, **kwargs)
            return wrapper(original, y_true, y_pred, *args, **kwargs)

        return wrapped

    return patch


def with_known_weights(method: Function) -> Function:
    def weighted(self: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        with weighted_by(sample_weight, get_keras_mask(y_pred)):
            return method(self, targets_where_void(y_true, y_pred), y_pred, sample_weight)

    return weighted


def with_known_sample_weights(method: Function) -> Function:
    """For the metrics that take no notice of a mask."""

    def weighted(self: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        with weighted_by(sample_weight):
            return method(self, targets_where_void(y_true, y_pred), y_pred, sample_weight)

    return weighted


# Losses


def _ignoring(ignore_class: Any, loss: Function, y_true: Any, y_pred: Any, axis: int) -> Any:
    """`loss(y_true, y_pred)`, with zeros and a mask where the label is `ignore_class`."""
    if ignore_class is None:
        return loss(y_true, y_pred)
    labels, scores = as_float(y_true), Array(y_pred)
    if labels.ndim == scores.ndim and labels.shape[axis] == 1:
        labels = labels.squeeze(axis)
    counts = ~ops.isnan(labels) if ignore_class != ignore_class else labels != ignore_class
    scores = ops.where(ops.expand_dims(counts, axis), scores, 0)
    losses = ops.where(counts, loss(ops.where(counts, labels, 0), scores), 0)
    set_keras_mask(losses, counts)
    return losses


def _checked(labels: Any, classes: int, loss: str) -> Array:
    remedy = "Correct the data, or give such labels a sample weight of 0."
    return parts.checked_choices(labels_where_void(Array(labels), classes), classes, f"{loss}: label", remedy)


@_on_values
def ignoring_exactly(
    original: Function,
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    ignore_class: Any = None,
    axis: int = -1,
    *args: Any,
    **kwargs: Any,
) -> Any:
    def loss(labels: Any, scores: Any) -> Any:
        return original(labels, scores, from_logits, None, axis, *args, **kwargs)

    return _ignoring(ignore_class, loss, y_true, y_pred, axis)


@_on_values
def checking_focal_labels(
    original: Function,
    y_true: Any,
    y_pred: Any,
    alpha: Any = 0.25,
    gamma: Any = 2.0,
    from_logits: bool = False,
    ignore_class: Any = None,
    axis: int = -1,
) -> Any:
    def loss(labels: Any, scores: Any) -> Any:
        if -(rank := Array(scores).ndim) <= axis < rank:  # or else Keras says what is wrong
            labels = _checked(labels, Array(scores).shape[axis], "sparse_categorical_focal_crossentropy")
        return original(labels, scores, alpha, gamma, from_logits, None, axis)

    return _ignoring(ignore_class, loss, y_true, y_pred, axis)


@_on_values
def checking_generalized_labels(
    original: Function, y_true: Any, y_pred: Any, *args: Any, **kwargs: Any
) -> Any:
    labels = _checked(y_true, Array(y_pred).shape[-1], "categorical_generalized_cross_entropy")
    # The power has no finite slope at 0, the probability of a masked class.
    probabilities = ops.where(ops.equal(y_pred, 0), ops.stop_gradient(y_pred), y_pred)
    return original(labels, probabilities, *args, **kwargs)


@_on_values
def checking_circle_labels(original: Function, y_true: Any, y_pred: Any, *args: Any, **kwargs: Any) -> Any:
    labels = parts.exact_cast(y_true, "int32", "circle: label", "Number the classes from 0.")
    return original(labels, y_pred, *args, **kwargs)


# Metrics


def _wide_enough_for(y_true: Any, y_pred: Any) -> Array:
    """Predicted labels, in a dtype to which the true ones can be cast whole."""
    truth, predicted = Array(y_true), Array(y_pred)
    if truth.dtype == predicted.dtype or (is_float(truth) and is_float(predicted)):
        return predicted
    return widened(predicted) if is_float(truth) or is_float(predicted) else predicted.astype("int64")


@_on_values
def comparing_in_float32(original: Function, y_true: Any, y_pred: Any) -> Any:
    return original(y_true, widened(y_pred))


@_on_values
def comparing_whole(original: Function, y_true: Any, y_pred: Any) -> Any:
    return original(y_true, _wide_enough_for(y_true, y_pred))


@_on_values
def checking_top_k_labels(
    original: Function, y_true: Any, y_pred: Any, k: int = 5, from_sorted_ids: bool = False
) -> Any:
    if from_sorted_ids:
        y_pred = _wide_enough_for(y_true, y_pred)
    else:
        y_true = classes_or_none(Array(y_true), Array(y_pred).shape[-1], "sparse_top_k_categorical_accuracy")
    return original(y_true, y_pred, k, from_sorted_ids)


def without_other_labels(update_state: Function) -> Function:
    def update(metric: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if metric.sparse_y_true and not any_symbolic_tensors((y_true, y_pred)):
            weights = Array(1 if sample_weight is None else sample_weight).flatten()
            sample_weight = ops.where(Array(y_true).flatten() < 0, 0, weights)
        return update_state(metric, y_true, y_pred, sample_weight)

    return update


def with_whole_labels(update_state: Function) -> Function:
    def update(metric: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if metric.sparse_y_true and not any_symbolic_tensors((y_true, y_pred)):
            with weighted_by(sample_weight, get_keras_mask(y_pred)):
                y_true = classes_or_none(Array(y_true), metric.num_classes, metric.name)
        return update_state(metric, y_true, y_pred, sample_weight)

    return update
