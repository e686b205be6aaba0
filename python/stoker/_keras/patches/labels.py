"""Where Keras' losses and metrics alter a label, or would stop at one that does not count."""

import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

from keras.src import losses, metrics
from keras.src.api_export import keras_export
from keras.src.backend.common.keras_tensor import any_symbolic_tensors
from keras.src.backend.common.masking import get_keras_mask
from keras.src.losses import losses as loss_functions
from keras.src.metrics import accuracy_metrics, iou_metrics, probabilistic_metrics

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import as_float, is_float, widened
from stoker._keras.ops.nn.void_labels import classes_or_none, labels_where_void, weighted_by


def _wrap(name: str, wrapper: Callable[..., Any], home: ModuleType, *importers: ModuleType) -> None:
    """Puts `wrapper(original, y_true, y_pred, ...)` wherever Keras keeps the function `name`."""
    original = getattr(home, name)

    @functools.wraps(original)
    def wrapped(y_true: Any, y_pred: Any, *args: Any, **kwargs: Any) -> Any:
        if any_symbolic_tensors((y_true, y_pred)):
            return original(y_true, y_pred, *args, **kwargs)
        return wrapper(original, y_true, y_pred, *args, **kwargs)

    if path := getattr(original, "_api_export_path", None):
        keras_export(path)(wrapped)  # so that it is saved under Keras' name
    for names in (*map(vars, (home, *importers, losses, metrics)), losses.ALL_OBJECTS_DICT):
        names.update({key: wrapped for key, value in names.items() if value is original})
    if original in losses.ALL_OBJECTS:
        losses.ALL_OBJECTS.add(wrapped)


def _with_known_weights(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def weighted(self: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        with weighted_by(sample_weight, get_keras_mask(y_pred)):
            return method(self, y_true, y_pred, sample_weight)

    return weighted


def _show_weights_to_losses() -> None:
    """A label with a zero weight or under a mask is not to be checked."""
    losses.Loss.__call__ = _with_known_weights(losses.Loss.__call__)
    metrics.MeanMetricWrapper.update_state = _with_known_weights(metrics.MeanMetricWrapper.update_state)


def _match_ignore_class_exactly() -> None:
    """Keras compares labels with it in the predictions' dtype, and never finds NaN."""

    def loss(
        original: Any,
        y_true: Any,
        y_pred: Any,
        from_logits: bool = False,
        ignore_class: Any = None,
        axis: int = -1,
    ) -> Any:
        if ignore_class is not None:
            labels = as_float(y_true)
            is_ignored = ops.isnan(labels) if ignore_class != ignore_class else labels == ignore_class
            # Every float dtype has -inf.
            y_true, ignore_class = ops.where(is_ignored, -math.inf, labels), -math.inf
        return original(y_true, y_pred, from_logits, ignore_class, axis)

    _wrap("sparse_categorical_crossentropy", loss, loss_functions, probabilistic_metrics)


def _check_generalized_labels() -> None:
    """A label that is no class would have the probability 0 there, and a gradient of NaN."""

    def loss(original: Any, y_true: Any, y_pred: Any, *args: Any, **kwargs: Any) -> Any:
        classes = Array(y_pred).shape[-1]
        labels = parts.checked_choices(
            labels_where_void(Array(y_true), classes),
            classes,
            "categorical_generalized_cross_entropy: label",
            "Correct the data, or give such labels a sample weight of 0.",
        )
        # The power has no finite slope at 0, the probability of a masked class.
        probabilities = ops.where(ops.equal(y_pred, 0), ops.stop_gradient(y_pred), y_pred)
        return original(labels, probabilities, *args, **kwargs)

    _wrap("categorical_generalized_cross_entropy", loss, loss_functions)


def _check_circle_labels() -> None:
    """Keras casts them to int32, after a Loss has cast them to float32, which makes large ones equal."""

    def loss(original: Any, y_true: Any, y_pred: Any, *args: Any, **kwargs: Any) -> Any:
        labels = parts.exact_cast(y_true, "int32", "circle: label", "Number the classes from 0.")
        return original(labels, y_pred, *args, **kwargs)

    _wrap("circle", loss, loss_functions)


def _compare_sparse_labels_in_float32() -> None:
    """Keras compares them in the predictions' dtype, and bfloat16 takes class 257 for 256."""

    def metric(original: Any, y_true: Any, y_pred: Any) -> Any:
        return original(y_true, widened(y_pred))

    _wrap("sparse_categorical_accuracy", metric, accuracy_metrics)


def _wide_enough_for(y_true: Any, y_pred: Any) -> Array:
    """Predicted labels, in a dtype to which the true ones can be cast whole."""
    truth, predicted = Array(y_true), Array(y_pred)
    if truth.dtype == predicted.dtype or (is_float(truth) and is_float(predicted)):
        return predicted
    return widened(predicted) if is_float(truth) or is_float(predicted) else predicted.astype("int64")


def _compare_labels_whole() -> None:
    """Accuracy casts the true labels to the dtype of the predicted ones."""
    _wrap(
        "accuracy",
        lambda original, y_true, y_pred: original(y_true, _wide_enough_for(y_true, y_pred)),
        accuracy_metrics,
    )


def _check_top_k_labels() -> None:
    """Keras casts them to int32."""

    def metric(original: Any, y_true: Any, y_pred: Any, k: int = 5, from_sorted_ids: bool = False) -> Any:
        if from_sorted_ids:
            y_pred = _wide_enough_for(y_true, y_pred)
        else:
            y_true = classes_or_none(
                Array(y_true), Array(y_pred).shape[-1], "sparse_top_k_categorical_accuracy"
            )
        return original(y_true, y_pred, k, from_sorted_ids)

    _wrap("sparse_top_k_categorical_accuracy", metric, accuracy_metrics)


def _with_whole_labels(update_state: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(update_state)
    def update(metric: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if metric.sparse_y_true and not any_symbolic_tensors((y_true, y_pred)):
            with weighted_by(sample_weight, get_keras_mask(y_pred)):
                y_true = classes_or_none(Array(y_true), metric.num_classes, metric.name)
        return update_state(metric, y_true, y_pred, sample_weight)

    return update


def _check_iou_labels() -> None:
    """Keras casts them to int32 before it leaves out those that are no class."""
    for metric in (iou_metrics._IoUBase, iou_metrics.BinaryIoU):
        metric.update_state = _with_whole_labels(metric.update_state)


def install() -> None:
    _show_weights_to_losses()
    _match_ignore_class_exactly()
    _check_generalized_labels()
    _check_circle_labels()
    _compare_sparse_labels_in_float32()
    _compare_labels_whole()
    _check_top_k_labels()
    _check_iou_labels()
