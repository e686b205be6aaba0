"""TensorFlow's own files and graphs cannot hold Stoker's models. These say what to use instead."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from keras.src.saving.keras_saveable import KerasSaveable

from stoker._keras.ops.core import Variable
from stoker._tensorflow import context
from stoker._tensorflow.replacing import Replacer

_KERAS_OBJECTS = (KerasSaveable, Variable)
_TO_CHECKPOINT = (
    "tf.train.Checkpoint cannot hold Keras' objects on Stoker. In fit, use stoker.callbacks.Checkpoint. In a "
    "loop of your own, use model.save_weights, which also keeps the optimizer given to model.compile."
)
_TO_EXPORT = (
    "tf.saved_model.save cannot hold Keras' objects on Stoker. Save the model as a .keras file, and export "
    "that with KERAS_BACKEND=tensorflow."
)


def _holds_keras(value: Any) -> bool:
    """TensorFlow passes over what it cannot track, and so would save a tf.Module without its layers."""
    if isinstance(value, tf.Module):
        return any(True for _ in value._flatten(predicate=lambda x: isinstance(x, _KERAS_OBJECTS)))
    return context.holds(value, _KERAS_OBJECTS)


def _refusing(original: Callable[..., Any], words: str) -> Callable[..., Any]:
    @functools.wraps(original)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if any(map(_holds_keras, (*args, *kwargs.values()))):
            raise NotImplementedError(words)
        return original(*args, **kwargs)

    return checked


def install(replace: Replacer) -> None:
    checkpoint = tf.train.Checkpoint
    for method in ("__init__", "__setattr__"):
        replace.attribute(checkpoint, method, _refusing(getattr(checkpoint, method), _TO_CHECKPOINT))
    replace.everywhere(tf.saved_model.save, _refusing(tf.saved_model.save, _TO_EXPORT))
