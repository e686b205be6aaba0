"""The members that models have on the TensorFlow backend alone, which steps written for Keras 2 use."""

from typing import Any

import tensorflow as tf
from keras.src.metrics import Mean

from stoker._keras.training.trainer import StokerTrainer
from stoker._tensorflow.replacing import Replacer


def _compiled_loss(
    model: Any, y: Any, y_pred: Any, sample_weight: Any = None, regularization_losses: Any = None
) -> Any:
    """`compute_loss` adds the model's own losses by itself."""
    return model.compute_loss(None, y, y_pred, sample_weight)


class _CompiledMetrics:
    def __init__(self, model: Any) -> None:
        self._model = model

    def update_state(self, y: Any, y_pred: Any, sample_weight: Any = None) -> None:
        # As on TensorFlow, every Mean is given the predictions alone, even the one named "loss".
        for metric in self._model.metrics:
            metric.update_state(*(y, y_pred)[isinstance(metric, Mean) :], sample_weight=sample_weight)


def install(replace: Replacer) -> None:
    replace.attribute(StokerTrainer, "compiled_loss", _compiled_loss)
    replace.attribute(StokerTrainer, "compiled_metrics", property(_CompiledMetrics))
    replace.attribute(StokerTrainer, "distribute_strategy", property(lambda _: tf.distribute.get_strategy()))
