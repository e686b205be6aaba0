"""Data sets that `fit` reads inside its native loop."""

import keras as _keras  # noqa: F401  (first, since its trainer imports Windows)

from stoker._keras.feeding.time_series.roles import Future, Static
from stoker._keras.feeding.windows import Windows

__all__ = ["Future", "Static", "Windows"]
