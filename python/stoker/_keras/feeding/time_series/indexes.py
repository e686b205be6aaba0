"""Windows pairs rows by position. These check that what pandas' indexes say of their order agrees."""

import itertools
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series


def of(given: dict[str, Any]) -> dict[str, Any]:
    return {name: v.index for name, v in given.items() if is_pandas_dataframe(v) or is_pandas_series(v)}


def agree(index: Any, other: Any) -> bool:
    """They may differ, as those of `s[:-1]` and `s[1:]` do, but not in the order of what they share."""
    if index.equals(other) or (index.is_monotonic_increasing and other.is_monotonic_increasing):
        return True
    if index.nlevels != other.nlevels:
        return True
    ours, theirs = index[index.isin(other)], other[other.isin(index)]
    if len(ours) != len(theirs):  # a label is repeated more often in one
        ours, theirs = ours.unique(), theirs.unique()
    return not len(ours) or bool(ours.equals(theirs))


def require_same_order(indexes: dict[str, Any]) -> None:
    for (name, index), (other_name, other) in itertools.combinations(indexes.items(), 2):
        if not agree(index, other):
            raise ValueError(
                f"Windows: {other_name} has its rows in another order than {name}, by their indexes. Put it "
                f"in the same order, with {other_name}.loc[{name}.index], or pass {other_name}.to_numpy() to "
                "pair the rows by position."
            )


def _times(index: Any) -> tuple[Any, Any]:
    """The first level of the index that holds times, as it is and as they compare. Else None twice."""
    import pandas

    for level in map(index.get_level_values, range(index.nlevels)):
        if isinstance(level, pandas.CategoricalIndex):
            level = level.astype(level.categories.dtype)
        if isinstance(level, pandas.DatetimeIndex | pandas.PeriodIndex | pandas.TimedeltaIndex):
            return level, level
        is_iso_text = len(level) and isinstance(level[0], str) and level[0][4:5] == "-"
        if is_iso_text or level.dtype.kind == "M" or level.inferred_type in ("date", "datetime"):
            times = pandas.to_datetime(level, format="ISO8601", errors="coerce", utc=True)
            if not (is_iso_text and times.hasnans):
                return level, times
    return None, None


def ordered_times(name: str, index: Any, order: np.ndarray | None, group_starts: np.ndarray) -> Any:
    """The index's times, if it has any. `order` brings each group's rows together."""
    level, times = _times(index)
    if times is None or times.is_monotonic_increasing:
        return level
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
            f"{times[after]} in row {after}. Pass times, sort the data with .sort_index(), or pass groups "
            "if it holds several series."
        )
    return level
