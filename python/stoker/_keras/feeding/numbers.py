"""A user's values as a NumPy array of the same numbers, or an error."""

from numbers import Number
from typing import Any

import numpy as np


def has_masked_entries(values: Any) -> bool:
    if isinstance(values, np.ma.MaskedArray):
        return bool(np.ma.is_masked(values))
    if not isinstance(values, list | tuple):
        return False
    # By their types, since there may be millions of numbers.
    return any(issubclass(kind, np.ma.MaskedArray | list | tuple) for kind in set(map(type, values))) and any(
        map(has_masked_entries, values)
    )


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    """Whole numbers stay integers."""
    items = array.ravel().tolist()
    for kind in set(map(type, items)):
        if not issubclass(kind, Number | np.bool_):
            raise TypeError(
                f"{name} must hold numbers, but holds a {kind.__name__}. Encode it as numbers first, and "
                "fill in or drop what is missing."
            )
    numbers = np.array(items).reshape(array.shape)
    if numbers.dtype.kind not in "iub" and all(isinstance(item, int | np.integer) for item in items):
        raise ValueError(f"{name} holds integers that no 64-bit type can. Number them anew, or hash them.")
    return numbers.astype("float64") if numbers.dtype == object else numbers


def to_numbers(values: Any, name: str) -> np.ndarray:
    if has_masked_entries(values):
        raise ValueError(
            f"{name} has masked entries. Fill them first, with .filled(value), or drop their rows."
        )
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths. Pad them to one length.") from error
    kind = array.dtype.kind
    if kind == "O":
        return _from_objects(array, name)
    if kind == "f" and array.itemsize > 8:
        return array.astype("float64")
    if kind not in "biufc" and "float" not in array.dtype.name:
        raise TypeError(f"{name} must hold numbers, but holds {array.dtype}. Encode it as numbers first.")
    return array
