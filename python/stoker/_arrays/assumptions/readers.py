"""Reads what has no items as if it had one, and gives the same object until its value changes."""

import os
import types
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

# Of a larger container or array, so many evenly spaced items are watched.
MOST_ITEMS = 1024


class Contents:
    def __init__(self, holder: Any, read: Callable[[Any], Any], has_values: bool = True) -> None:
        self.holder, self._read, self._has_values = holder, read, has_values
        self._latest = None

    def __getitem__(self, key: object) -> Any:
        now = self._read(self.holder)
        if not self._has_values or now != self._latest:
            self._latest = now
        return self._latest


class Slots:
    def __init__(self, holder: Any) -> None:
        self.holder = holder

    def __getitem__(self, name: str) -> Any:
        return getattr(self.holder, name, None)


def holder_of(reader: Any) -> Any:
    return reader.holder if type(reader) in (Contents, Slots) else reader


def _sampled(array: np.ndarray) -> bytes:
    return bytes(array.flat[:: array.size // MOST_ITEMS + 1].tobytes())


def contents_of(value: Any) -> Contents | None:
    if isinstance(value, types.CellType):
        return Contents(value, lambda cell: cell.cell_contents, has_values=False)
    if isinstance(value, ContextVar):
        return Contents(value, lambda variable: variable.get(None), has_values=False)
    if isinstance(value, np.ndarray):
        return Contents(value, _sampled)
    if isinstance(value, set):
        return Contents(value, lambda items: frozenset(items) if len(items) <= MOST_ITEMS else len(items))
    if type(value).__module__.startswith("pandas") and hasattr(value, "iloc"):
        return Contents(value, lambda rows: rows.iloc[:: rows.size // MOST_ITEMS + 1].to_numpy().tobytes())
    return None


def environment(names: set[str]) -> Contents:
    return Contents(names, lambda names: list(map(os.environ.get, names)))
