"""Whose code is running."""

import sys
from collections.abc import Iterator
from types import FrameType

from stoker._arrays import origins

FRAMEWORKS = {"tensorflow": "tf", "torch": "torch", "jax": "jax", "jaxlib": "jax"}
_LIBRARIES = {
    "stoker",
    "keras",
    "numpy",
    "optree",
    "ml_dtypes",
    "absl",
    *FRAMEWORKS,
    *sys.stdlib_module_names,
}


class ForeignCallError(NotImplementedError):
    """Not a TypeError or a ValueError, which TensorFlow would replace with one of its own."""


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def framework_of(module: str) -> str | None:
    # Keras keeps tensorflow.keras.backend, which is written with TensorFlow.
    return "tf" if module == "keras.src.legacy.backend" else FRAMEWORKS.get(module.partition(".")[0])


def users_frames() -> Iterator[FrameType]:
    return (frame for frame in outwards(sys._getframe()) if not is_library(module_of(frame)))


def users_line(frame: FrameType | None = None) -> str:
    frame = frame or next(users_frames(), None)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown line"


def place(frame: FrameType | None = None) -> str:
    """The user's line, and the layer, loss or optimizer that is running."""
    path = origins.layer_path()
    return f"at {users_line(frame)}" + (f", in {path!r}" if path else "")
