"""Callbacks that keep the loop of `fit` native."""

import sys

import keras as _keras  # noqa: F401

if "stoker.keras_backend" not in sys.modules:
    raise ImportError(
        "sk.callbacks needs Keras to run on Stoker. Set KERAS_BACKEND=stoker before importing it."
    )

from stoker.keras_backend.checkpoint import Checkpoint
from stoker.keras_backend.nan_guard import NaNGuard
from stoker.keras_backend.summaries import Summaries

__all__ = ["Checkpoint", "NaNGuard", "Summaries"]
