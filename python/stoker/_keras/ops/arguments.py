"""Checks and conversions that the adapter's operations share."""

import sys
from collections.abc import Collection, Mapping
from typing import Any, NoReturn, TypeVar

from keras.src.backend.config import floatx

from stoker._core import Array

Choice = TypeVar("Choice")


def is_sparse(values: Any) -> bool:
    scipy = sys.modules.get("scipy.sparse")
    return scipy is not None and bool(scipy.issparse(values))


def refuse_sparse() -> NoReturn:
    raise NotImplementedError(
        "Stoker has no sparse or ragged tensors. Pass sparse=False and dense, padded arrays."
    )


def require_one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"Invalid value for argument `{name}`: {value!r}. Expected one of {{{listed}}}.")


def chosen(name: str, value: Any, choices: Mapping[Any, Choice]) -> Choice:
    require_one_of(name, value, choices)
    return choices[value]


def is_float(x: Array) -> bool:
    return "float" in x.dtype.name


def as_float(x: Any) -> Array:
    """Integers and booleans become Keras' default float type."""
    array = Array(x)
    return array if is_float(array) or array.dtype.kind == "c" else array.astype(floatx())


def widened(x: Any) -> Array:
    """As a float of at least 32 bits, for a formula that would round at every step."""
    array = as_float(x)
    return array.astype("float32") if array.dtype.itemsize < 4 else array


def pair(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value, value)
