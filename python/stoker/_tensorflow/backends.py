"""Stoker's backend functions, and their namesakes in Keras' TensorFlow backend."""

import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from keras.src.ops.operation import Operation

from stoker._keras.compat import versions
from stoker._keras.ops import core, image, linalg, math, nn, numpy, random
from stoker._tensorflow.replacing import Replacer

MODULES = (core, image, linalg, math, nn, numpy, random)
# These repeat some of core's names.
_COPIES = ("keras_stoker.src.ops", "stoker._keras.compat.flat_backend", "keras.src.backend")


@functools.cache
def on_tensorflow(module: ModuleType) -> ModuleType:
    part = module.__name__.rpartition(".")[2]
    folder = ".ops" if versions.installed() >= (3, 16) and module is not random else ""
    return importlib.import_module(f"keras.src.backend.tensorflow{folder}.{part}")


@functools.cache
def _bound_operations() -> list[type]:
    """From Keras 3.16, an elementwise operation's class holds the backend's function."""
    return [
        kind
        for base in Operation.__subclasses__()
        for kind in base.__subclasses__()
        if "call_fn" in vars(kind)
    ]


def wrap(replace: Replacer, module: ModuleType, name: str, by: Callable[[Any], Any]) -> None:
    own = getattr(module, name)
    replace.attribute(module, name, made := by(own))
    for holder in filter(None, map(sys.modules.get, _COPIES)):
        if vars(holder).get(name) is own:
            replace.attribute(holder, name, made)
    for kind in _bound_operations():
        if vars(kind)["call_fn"].__func__ is own:
            replace.attribute(kind, "call_fn", staticmethod(made))
