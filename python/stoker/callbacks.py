"""Callbacks for `fit` that need no call to Python after each batch, and so cost little time."""

import sys

import keras as _keras  # noqa: F401

if "stoker._keras.backend" not in sys.modules:
    raise ImportError(
        "sk.callbacks needs Keras to run on Stoker. Set KERAS_BACKEND=stoker before importing it."
    )

from stoker._keras.callbacks.checkpoint import Checkpoint
from stoker._keras.callbacks.nan_guard import NaNGuard
from stoker._keras.callbacks.summaries import Summaries

__all__ = ["Checkpoint", "NaNGuard", "Summaries"]
