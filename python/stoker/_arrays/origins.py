"""Tells the engine which layer and line each traced operation comes from."""

import os
import sys
from collections.abc import Callable
from types import FrameType

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

# A front end such as the Keras adapter names its layers, and adds the folders that only pass calls on.
layer_path: Callable[[], str] = str
plumbing: tuple[str, ...] = (PACKAGE,)


def current_origin() -> tuple[str, str]:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(plumbing):
        frame = frame.f_back
    return layer_path(), f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
