"""Nested tuples, lists and dicts of arrays, as the flat lists that the engine takes."""

import functools
from collections import OrderedDict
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


def _key_orders(tree: Any) -> Any:
    """Dicts in another order have an equal Structure, but code that loops over them can tell."""
    if isinstance(tree, dict):
        return (*tree, *map(_key_orders, tree.values()))
    return tuple(map(_key_orders, tree)) if isinstance(tree, list | tuple) else None


@functools.lru_cache(maxsize=256)
def _has_dicts(structure: Structure) -> bool:
    return issubclass(structure.type or object, dict) or any(map(_has_dicts, structure.children()))


def key_orders_in(structure: Structure) -> Any:
    return _key_orders(structure.unflatten(range(structure.num_leaves))) if _has_dicts(structure) else None


def arranged_like(model: Any, tree: Any) -> Any:
    """`tree`, with each dict that has the keys of its counterpart in `model` in that one's kind and order.

    Keras matches nests by position, which for an OrderedDict is not that of the sorted keys.
    """
    if isinstance(model, dict) and isinstance(tree, dict) and model.keys() == tree.keys():
        kind = OrderedDict if isinstance(model, OrderedDict) else dict
        return kind((key, arranged_like(model[key], tree[key])) for key in model)
    if isinstance(model, list | tuple) and type(tree) in (list, tuple) and len(model) == len(tree):
        return type(tree)(map(arranged_like, model, tree))
    return tree
