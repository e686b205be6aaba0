"""The rows that windows slide over: checked, with each group's together, and copied only if they must be."""

import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np

from stoker._keras.feeding.numbers import has_masked_entries, to_numbers
from stoker._keras.feeding.time_order import require_same_order, require_time_order

_CHUNK_ELEMENTS = 1 << 20


@dataclass
class Series:
    arrays: list[np.ndarray]  # x, and y if there is one
    group_starts: np.ndarray
    group_sizes: np.ndarray
    order: np.ndarray | None  # where each row was, if they had to move
    # For each array, what gives the user's object, or None once nothing else holds that.
    origins: Sequence[Callable[[], Any]] = ()

    def original(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.order is None else self.order[rows]

    def refresh(self) -> None:
        """Takes up what the user has changed since an array was copied."""
        for i, (origin, name) in enumerate(zip(self.origins, "xy", strict=False)):
            if (values := origin()) is None or (self.order is None and values is self.arrays[i]):
                continue
            array = _as_array(values, name)
            if array.shape != self.arrays[i].shape:
                raise ValueError(
                    f"Windows: {name} had shape {self.arrays[i].shape}, and now has {array.shape}. Make new "
                    "Windows, or give them a copy."
                )
            if self.order is not None or not np.may_share_memory(array, self.arrays[i]):
                _require_no_nan(array, name, values)
                self.arrays[i] = array if self.order is None else array[self.order]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "origins": ()}


def _origin(values: Any) -> Callable[[], Any]:
    """Weak, so that a temporary frame is freed. A view may be changed through its base, and costs nothing."""
    if isinstance(values, list | tuple) or getattr(values, "base", None) is not None:
        return lambda: values
    return (
        weakref.ref(values)
        if isinstance(values, np.ndarray) or _is_pandas(values, "DataFrame", "Series")
        else lambda: None
    )


def _is_pandas(values: Any, *kinds: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(values, tuple(getattr(pandas, kind) for kind in kinds))


def _missing(where: str, row: int) -> ValueError:
    return ValueError(
        f"Windows: {where} has a NaN or a missing value in row {row}. Fill it, or drop the row."
    )


def _numbers(values: Any, name: str) -> np.ndarray:
    if _is_pandas(values, "Series") and not isinstance(values.dtype, np.dtype) and values.hasnans:
        raise _missing(name, int(values.isna().to_numpy().argmax()))
    if has_masked_entries(values):
        raise _missing(name, next(i for i, row in enumerate(values) if has_masked_entries(row)))
    array = np.asarray(values)
    if array.dtype == object and all(isinstance(item, Number) for item in array.flat):
        array = to_numbers(array, f"Windows: {name}")
    if array.ndim == 0 or not (array.dtype.kind in "biu" or "float" in array.dtype.name):
        raise TypeError(
            f"Windows: {name} must have a row of numbers for each time, but is {array.dtype} of shape "
            f"{array.shape}. Encode it as numbers, or leave it out."
        )
    return to_numbers(array, name)


def _frame_as_array(frame: Any, name: str) -> np.ndarray:
    fields = [_numbers(frame.iloc[:, i], f"{name}[{label!r}]") for i, label in enumerate(frame.columns)]
    if not fields:
        raise ValueError(f"Windows: {name} is a data frame with no columns.")
    if np.may_share_memory(frame.iloc[:1].to_numpy(), fields[0]):  # it is one block already
        return np.asarray(frame.to_numpy())
    return np.stack(fields, 1)


def _require_no_nan(array: np.ndarray, name: str, given: Any) -> None:
    labels = _as_frame(given).columns.tolist() if _is_pandas(given, "DataFrame", "Series") else None
    chunk = max(_CHUNK_ELEMENTS // max(array[:1].size, 1), 1)
    for first in range(0, len(array) if "float" in array.dtype.name else 0, chunk):
        if len(found := np.argwhere(np.isnan(array[first : first + chunk]))):
            row, *column = found[0].tolist()
            label = (
                labels[column[0]] if labels is not None else column[0] if len(column) == 1 else tuple(column)
            )
            raise _missing(f"column {label!r} of {name}" if column else name, first + row)


def _as_frame(values: Any) -> Any:
    return values.to_frame() if _is_pandas(values, "Series") else values  # one column, as it is for fit


def _as_array(values: Any, name: str) -> np.ndarray:
    values = _as_frame(values)
    return _frame_as_array(values, name) if _is_pandas(values, "DataFrame") else _numbers(values, name)


def _keys(groups: Any, rows: int) -> np.ndarray:
    if _is_pandas(groups, "Series", "Index"):
        if groups.hasnans:
            raise _missing("groups", int(np.asarray(groups.isna()).argmax()))
        if not isinstance(groups.dtype, np.dtype):  # as an array, it would be an object for each row
            groups = groups.factorize()[0]
    keys = np.asarray(groups)
    if keys.shape != (rows,):
        raise ValueError(
            f"Windows: groups has shape {keys.shape}, but needs one key for each of {rows} rows."
        )
    return keys


def read(x: Any, y: Any, groups: Any) -> Series:
    given = {"x": x} if y is None else {"x": x, "y": y}
    arrays = [_as_array(values, name) for name, values in given.items()]
    for array, (name, values) in zip(arrays, given.items(), strict=True):
        _require_no_nan(array, name, values)
    if len(arrays[-1]) != len(arrays[0]):
        raise ValueError(
            f"Windows: x has {len(arrays[0])} rows and y has {len(arrays[-1])}. Give y one for each of x's."
        )
    series = _grouped(arrays, groups)
    indexed = {**given, "groups": groups}
    indexes = {name: v.index for name, v in indexed.items() if _is_pandas(v, "DataFrame", "Series")}
    require_same_order(indexes)
    for name, index in indexes.items():
        require_time_order(name, index, series.order, series.group_starts)
    series.origins = [_origin(values) for values in given.values()]
    return series


def _grouped(arrays: list[np.ndarray], groups: Any) -> Series:
    rows = len(arrays[0])
    if groups is None or rows == 0:
        return Series(arrays, np.zeros(1, np.int64), np.array([rows]), None)

    keys = _keys(groups, rows)
    runs = np.r_[0, np.flatnonzero(keys[1:] != keys[:-1]) + 1]
    heads, sizes = keys[runs], np.diff(runs, append=rows)
    absent = (heads != heads) | (np.equal(heads, np.array(None)) if heads.dtype == object else False)
    if absent.any():
        raise _missing("groups", int(runs[absent.argmax()]))
    numbers: dict[Any, int] = {}
    group_of_run = np.array([numbers.setdefault(key, len(numbers)) for key in heads.tolist()])
    if len(numbers) == len(runs):
        return Series(arrays, runs, sizes, None)

    group_of_row = np.repeat(group_of_run, sizes)
    order, sizes = np.argsort(group_of_row, stable=True), np.bincount(group_of_row)
    return Series([array[order] for array in arrays], np.cumsum(sizes) - sizes, sizes, order)
