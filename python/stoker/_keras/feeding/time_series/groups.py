"""Brings each group's rows together."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker._keras.feeding.frames import Field
from stoker._keras.feeding.time_series.keys import Keys, factorize, plain


@dataclass(frozen=True, eq=False)
class Groups:
    """Where each group lies once the rows are in `order`, which is None if they need not move."""

    firsts: np.ndarray
    sizes: np.ndarray
    order: np.ndarray | None
    keys: list[Keys]  # for each column of keys, one for each group


def _comparable(columns: list[Keys]) -> np.ndarray:
    """Numbers that are equal for the rows of one group."""
    joined = None
    for keys in columns:
        numbers = factorize(keys)[0] if (known := plain(keys)) is None else known
        if joined is not None:
            codes, distinct = factorize(numbers)
            numbers = factorize(joined)[0] * len(distinct) + codes
        joined = numbers
    assert joined is not None
    return joined


def _by_key(keys: list[Keys]) -> list[int]:
    lists = [k.series.to_list() if isinstance(k, Field) else k.tolist() for k in keys]
    rows: list[Any] = list(zip(*lists, strict=True))
    try:
        return sorted(range(len(rows)), key=rows.__getitem__)
    except TypeError:  # such as numbers among names
        return sorted(range(len(rows)), key=lambda group: repr(rows[group]))


def find(columns: list[Keys], rows: int, sorts_keys: bool) -> Groups:
    """The groups come by their keys, or else as they first appear."""
    if not columns or rows == 0:
        return Groups(np.zeros(1, np.int64), np.array([rows]), None, [])
    numbers, order = _comparable(columns), None
    is_first = np.r_[True, numbers[1:] != numbers[:-1]]
    distinct = np.unique(numbers[is_first])
    if len(distinct) == np.count_nonzero(is_first):
        firsts = heads = np.flatnonzero(is_first)
        sizes = np.diff(firsts, append=rows)
    else:
        # NumPy sorts 16 bits in linear time.
        codes = np.searchsorted(distinct, numbers).astype(np.min_scalar_type(len(distinct) - 1))
        sizes = np.bincount(codes)
        firsts, order = np.cumsum(sizes) - sizes, np.argsort(codes, stable=True)
        heads = order[firsts]
    turn = np.array(_by_key([keys[heads] for keys in columns])) if sorts_keys else np.argsort(heads)
    return Groups(firsts[turn], sizes[turn], order, [keys[heads[turn]] for keys in columns])
