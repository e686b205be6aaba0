"""Windows reads rows by position. These check that what pandas knows of their order agrees."""

import itertools
from typing import Any

import numpy as np


def require_same_order(indexes: dict[str, Any]) -> None:
    """Indexes may differ, as those of `s[:-1]` and `s[1:]` do, but not in the order of what they share."""
    for (name, index), (other_name, other) in itertools.combinations(indexes.items(), 2):
        if index.equals(other) or (index.is_monotonic_increasing and other.is_monotonic_increasing):
            continue
        if index.nlevels != other.nlevels:
            continue
        ours, theirs = index[index.isin(other)], other[other.isin(index)]
        if len(ours) != len(theirs):  # a label is repeated more often in one
            ours, theirs = ours.unique(), theirs.unique()
        if len(ours) and not ours.equals(theirs):
            raise ValueError(
                f"Windows: {other_name} has its rows in another order than {name}, by their indexes. Put it "
                f"in the same order, with {other_name}.loc[{name}.index], or pass {other_name}.to_numpy() to "
                "pair the rows by position."
            )


def _times(index: Any) -> Any:
    """The first level of the index that holds times, or None."""
    import pandas

    for level in map(index.get_level_values, range(index.nlevels)):
        if isinstance(level, pandas.CategoricalIndex):
            level = level.astype(level.categories.dtype)
        if isinstance(level, pandas.DatetimeIndex | pandas.PeriodIndex | pandas.TimedeltaIndex):
            return level
        is_iso_text = len(level) and isinstance(level[0], str) and level[0][4:5] == "-"
        if is_iso_text or level.dtype.kind == "M" or level.inferred_type in ("date", "datetime"):
            times = pandas.to_datetime(level, format="ISO8601", errors="coerce", utc=True)
            if not (is_iso_text and times.hasnans):
                return times
    return None


def require_time_order(name: str, index: Any, order: np.ndarray | None, group_starts: np.ndarray) -> None:
    """`order` brings each group's rows together."""
    if (times := _times(index)) is None or times.is_monotonic_increasing:
        return
    if times.hasnans:
        raise ValueError(
            f"Windows: the index of {name} has no time in row {times.isna().argmax()}. Fill it, or drop "
            "the row."
        )
    rows = np.arange(len(times)) if order is None else order
    goes_back = np.asarray(times[rows[1:]] < times[rows[:-1]])
    goes_back[group_starts[1:] - 1] = False
    if goes_back.any():
        before, after = rows[goes_back.argmax() :][:2]
        raise ValueError(
            f"Windows: the times of {name} run backwards, from {times[before]} in row {before} to "
            f"{times[after]} in row {after}. Sort the data with .sort_index(), or pass groups if it holds "
            "several series."
        )
