"""Nested tuples, lists and dicts of arrays, as the flat lists that the engine takes."""

from typing import Any

import optree

from stoker._core import Array

Structure = optree.PyTreeSpec


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """None is part of the structure, not a leaf. Containers registered with Keras are entered too."""
    return optree.tree_flatten(tree, namespace="keras")


def flatten_arrays(tree: Any) -> tuple[list[Array], Structure]:
    leaves, structure = flatten(tree)
    return [leaf if type(leaf) is Array else Array(leaf) for leaf in leaves], structure
