"""Data sets that `fit` reads inside its native loop."""

from stoker._keras.feeding.windows import Windows

__all__ = ["Windows"]
