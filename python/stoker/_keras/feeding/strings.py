"""The user's strings, and the numbers that a step takes in their place."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import optree

from stoker import _core
from stoker._arrays import spans
from stoker._arrays.trees import Structure, flatten
from stoker._keras.text.recipes import Recipe
from stoker._keras.text.strings import Outline, Strings, WithText, whole, with_strings

_TEXT = (str, bytes)


def _starts_with_text(values: Any) -> bool:
    while isinstance(values, list | tuple) and values:
        values = values[0]
    return isinstance(values, _TEXT)


def to_strings(values: Any, name: str) -> np.ndarray | None:
    """None if they are not strings, or if there is no TensorFlow, without which no layer reads any."""
    if "tensorflow" not in sys.modules or isinstance(values, _core.Array):
        return None
    if isinstance(values, (list, tuple, *_TEXT)):
        if not _starts_with_text(values):
            return None
        array = np.array(values, object)
    elif (array := np.asanyarray(values)).dtype.kind in "US" and not np.ma.is_masked(array):
        return np.asarray(array)
    if array.dtype.kind not in "OT":
        return None
    array = array.astype(object, copy=False)
    kinds = set(map(type, array.flat))
    others = [kind for kind in kinds if not issubclass(kind, _TEXT)]
    if len(others) == len(kinds):
        return None
    if others:
        raise TypeError(
            f"{name} holds strings, but also a {min(kind.__name__ for kind in others)}. Fill in what is "
            'missing, such as with "", and give strings and numbers as separate inputs.'
        )
    return array


def with_text_wrapped(batch: Any) -> Any:
    """A batch that Python has made, with Strings for its arrays and lists of strings. None if it has none."""

    def is_list_of_text(node: Any) -> bool:
        return type(node) is list and bool(node) and all(map(_starts_with_text, node))

    leaves, structure = optree.tree_flatten(batch, is_list_of_text, namespace="keras")
    strings = [to_strings(leaf, "A batch") for leaf in leaves]
    if all(values is None for values in strings):
        return None
    # A copy, since a generator may fill the same array again.
    pairs = zip(leaves, strings, strict=True)
    return structure.unflatten(leaf if values is None else whole(values.copy()) for leaf, values in pairs)


@dataclasses.dataclass(frozen=True)
class Encoder:
    """Adds to a batch that holds Strings the numbers that a step makes of them."""

    step: Callable[[], Any]  # as it is now, since a vocabulary may change

    def __call__(
        self, arrays: list[_core.Array], structure: Structure
    ) -> tuple[list[_core.Array], Structure]:
        return self.with_recipe(arrays, structure)[0]

    def with_recipe(
        self, arrays: list[_core.Array], structure: Structure
    ) -> tuple[tuple[list[_core.Array], Structure], Recipe]:
        leaves, nesting = with_strings(structure.unflatten(arrays))
        # The batch gets its own strings, so that no program keeps a data set alive.
        strings = [x.read() for x in leaves if type(x) is Strings]
        own = map(whole, strings)
        data = nesting.unflatten(next(own) if type(x) is Strings else x for x in leaves)
        arrays, structure = flatten(WithText(data, [], Outline(())))
        recipe = self.step().recipe(structure, _core.specs_of(arrays))
        with spans.span(spans.DATA_SOURCE, _core.Activity.INPUT):
            numbers, outline = recipe.follow(strings)
        return flatten(WithText(data, [_core.Array(x, x.dtype.name) for x in numbers], outline)), recipe


def encoder_for(model: Any, mode: str) -> Encoder:
    return Encoder(lambda: model._function(mode).in_loop)
