"""An op case: an operation, its NumPy reference, and inputs to try them on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import stoker as sk


@dataclass(frozen=True)
class Input:
    """Random values from `low` up to `high`: floats, unless `dtype` fixes another type."""

    shape: tuple[int, ...]
    low: float = -3
    high: float = 3
    dtype: str | None = None


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable[..., Any]
    reference: Callable[..., Any]
    inputs: tuple[Input, ...]


def floats(*shape: int) -> Input:
    return Input(shape)


def integers(shape: tuple[int, ...], low: int, high: int, dtype: str = "int32") -> Input:
    return Input(shape, low, high, dtype)


def case(name: str, function: Callable[..., Any], reference: Callable[..., Any], *inputs: Input) -> Case:
    return Case(name, function, reference, inputs)


def like_numpy(name: str, expression: Callable[..., Any], *inputs: Input) -> Case:
    """`expression` takes the module first: Stoker, or NumPy."""
    return Case(name, lambda *x: expression(sk, *x), lambda *x: expression(np, *x), inputs)


def named(name: str, *inputs: Input, reference: Callable[..., Any] | None = None, label: str = "") -> Case:
    return Case(name + label, getattr(sk, name), reference or getattr(np, name), inputs)
