"""Puts Stoker's functions in place of TensorFlow's, in a way that can be undone."""

import contextlib
import functools
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from keras.src.legacy import backend

from stoker._arrays.cached import cached_property

_ABSENT = object()
_KERAS_BACKENDS = ("tensorflow.keras.backend", "keras._tf_keras.keras.backend", backend.__name__)


def _is_public(name: str, module: Any) -> bool:
    """TensorFlow's own code imports from tensorflow.python, and so keeps the originals."""
    if not name.startswith("tensorflow."):
        return name == "tensorflow"
    return "_api" in str(getattr(module, "__dict__", {}).get("__file__")).split(os.sep)


def find(name: str) -> Any:
    """What a name such as "math.abs" stands for, under `tf`."""
    if name.startswith("keras.backend."):  # tf.keras may be Keras 2
        return getattr(backend, name.rpartition(".")[2])
    return functools.reduce(getattr, name.split("."), tf)


class Replacer:
    def __init__(self, undo: contextlib.ExitStack) -> None:
        self.undo = undo

    @cached_property
    def _places(self) -> defaultdict[int, list[tuple[Any, str]]]:
        places = defaultdict(list)
        for name, module in list(sys.modules.items()):
            if name in _KERAS_BACKENDS or _is_public(name, module):
                for attribute, value in vars(module).items():
                    places[id(value)].append((module, attribute))
        return places

    def attribute(self, holder: Any, name: str, value: Any) -> None:
        """Of a class or a module. It need not exist yet."""
        before = vars(holder).get(name, _ABSENT)
        setattr(holder, name, value)
        if before is _ABSENT:
            self.undo.callback(delattr, holder, name)
        else:
            self.undo.callback(setattr, holder, name, before)

    def around(self, original: Any, function: Callable[..., Any]) -> None:
        """`function` takes the place of `original`, and is given it ahead of the arguments."""
        self.everywhere(original, functools.wraps(original)(lambda *a, **k: function(original, *a, **k)))

    def everywhere(self, original: Any, value: Any) -> None:
        """Under each of its public names."""
        for module, name in self._places.pop(id(original), ()):
            self.attribute(module, name, value)
            # `import tensorflow.math` would run that module's file afresh, and bring the originals back.
            if (alias := module.__name__.replace("._api.v2", "")) not in sys.modules:
                sys.modules[alias] = module
                self.undo.callback(sys.modules.pop, alias, None)
