"""Puts Stoker's functions in place of TensorFlow's, in a way that can be undone."""

import contextlib
import functools
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import tensorflow as tf

_ABSENT = object()
# TensorFlow's own code imports from tensorflow.python, and so keeps the originals.
_PUBLIC = ("tensorflow._api.", "keras._tf_keras.keras.backend")


def find(name: str) -> Any:
    """What a name such as "math.abs" stands for, under `tf`."""
    return functools.reduce(getattr, name.split("."), tf)


class Replacer:
    def __init__(self, undo: contextlib.ExitStack) -> None:
        self.undo = undo

    @functools.cached_property
    def _places(self) -> defaultdict[int, list[tuple[Any, str]]]:
        places = defaultdict(list)
        for name, module in list(sys.modules.items()):
            if name == "tensorflow" or name.startswith(_PUBLIC):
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
