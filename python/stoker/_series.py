"""The rows that windows slide over: checked, with each group's together, and copied only if they must be."""

import sys
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

_CHUNK_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Series:
    arrays: list[np.ndarray]  # x, and y if there is one
    group_starts: np.ndarray
    group_sizes: np.ndarray
    order: np.ndarray | None  # where each row was, if they had to move

    def original(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.order is None else self.order[rows]


def dtype_for(values: np.ndarray) -> str:
    name: str = keras.config.floatx() if "float" in values.dtype.name else values.dtype.name
    return name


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
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise _missing(name, int(np.argwhere(np.ma.getmaskarray(values))[0, 0]))
    array = np.asarray(values)
    if array.ndim == 0 or not (array.dtype.kind in "biu" or "float" in array.dtype.name):
        raise TypeError(
            f"Windows: {name} must have a row of numbers for each time, but is {array.dtype} of shape "
            f"{array.shape}. Encode it as numbers, or leave it out."
        )
    return array


def _frame_as_array(frame: Any, name: str) -> np.ndarray:
    fields = [_numbers(frame.iloc[:, i], f"{name}[{label!r}]") for i, label in enumerate(frame.columns)]
    if not fields:
        raise ValueError(f"Windows: {name} is a data frame with no columns.")
    if np.may_share_memory(frame.iloc[:1].to_numpy(), fields[0]):  # it is one block already
        return np.asarray(frame.to_numpy())
    return np.stack(fields, 1, dtype=dtype_for(np.empty(0, np.result_type(*fields))))


def _require_no_nan(array: np.ndarray, name: str, labels: Any) -> None:
    chunk = max(_CHUNK_ELEMENTS // max(array[:1].size, 1), 1)
    for first in range(0, len(array) if "float" in array.dtype.name else 0, chunk):
        if len(found := np.argwhere(np.isnan(array[first : first + chunk]))):
            row, *column = found[0].tolist()
            label = (
                labels[column[0]] if labels is not None else column[0] if len(column) == 1 else tuple(column)
            )
            raise _missing(f"column {label!r} of {name}" if column else name, first + row)


def _checked(values: Any, name: str) -> np.ndarray:
    if _is_pandas(values, "Series"):  # one column, as it is for fit
        values = values.to_frame()
    is_frame = _is_pandas(values, "DataFrame")
    array = _frame_as_array(values, name) if is_frame else _numbers(values, name)
    _require_no_nan(array, name, values.columns.tolist() if is_frame else None)
    return array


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
    arrays = [_checked(x, "x")] + ([] if y is None else [_checked(y, "y")])
    rows = len(arrays[0])
    if len(arrays[-1]) != rows:
        raise ValueError(
            f"Windows: x has {rows} rows and y has {len(arrays[-1])}. Give y one for each of x's."
        )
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
    return Series([_reordered(array, order) for array in arrays], np.cumsum(sizes) - sizes, sizes, order)


def _reordered(array: np.ndarray, order: np.ndarray) -> np.ndarray:
    result = np.empty(array.shape, dtype_for(array))
    chunk = max(_CHUNK_ELEMENTS // max(array[:1].size, 1), 1)
    for first in range(0, len(array), chunk):
        result[first : first + chunk] = array[order[first : first + chunk]]
    return result
