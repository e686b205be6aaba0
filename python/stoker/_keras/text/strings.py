"""Strings as a part of a batch, whose leaves can only be arrays of numbers."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import optree
from keras.src.backend.common.keras_tensor import KerasTensor

from stoker._core import Array


class WrongKindError(TypeError):
    """Strings stand where numbers must, or the other way round."""


@dataclass(frozen=True, eq=False)
class Strings:
    """`values[rows]`. The row numbers are the leaf, so they are what is shuffled, split and batched."""

    values: np.ndarray
    rows: Any

    def read(self) -> np.ndarray:
        return np.asarray(self.values[np.asarray(self.rows)], object)


class _Values:
    """A program serves any strings of one shape."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Values) and self.values.shape[1:] == other.values.shape[1:]

    def __hash__(self) -> int:
        return hash(self.values.shape[1:])


def _joined(kept: Any, children: Any) -> Any:
    (rows,) = children
    if isinstance(rows, KerasTensor):
        return KerasTensor((*rows.shape, *kept.values.shape[1:]), "string")
    strings = Strings(kept.values, rows)
    return strings.read() if isinstance(rows, np.ndarray) else strings


@dataclass(frozen=True)
class Outline:
    """What was done to a batch's strings. Each has a program of its own."""

    calls: tuple[str, ...]


class WithText(NamedTuple):
    """A batch that holds Strings, with the numbers that its step takes from them."""

    data: Any
    numbers: list[Any]
    outline: Outline


_register: Any = functools.partial(optree.register_pytree_node, namespace="keras")
_register(Strings, lambda strings: ([strings.rows], _Values(strings.values)), _joined)
_register(Outline, lambda outline: ([], outline), lambda outline, _: outline)


def whole(values: np.ndarray) -> Strings:
    rows = np.arange(len(values), dtype=np.int32) if values.ndim else 0
    return Strings(np.atleast_1d(values), Array(rows))


def with_strings(tree: Any) -> tuple[list[Any], optree.PyTreeSpec]:
    """Flattens `tree`, but for its Strings."""
    return optree.tree_flatten(tree, lambda node: type(node) is Strings, namespace="keras")


def strings_in(tree: Any) -> list[Strings]:
    return [leaf for leaf in with_strings(tree)[0] if type(leaf) is Strings]
