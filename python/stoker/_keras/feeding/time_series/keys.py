"""Columns that label rows, as `groups` and `times` do."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_index

from stoker._keras.feeding.frames import Field, fields_of

Keys = Field | np.ndarray


def missing_value(where: str, row: int, remedy: str = "Fill it, or drop the row.") -> ValueError:
    return ValueError(f"Windows: {where} has a NaN or a missing value in row {row}. {remedy}")


def _absent(keys: Keys) -> np.ndarray | None:
    if isinstance(keys, Field):
        if keys.series.null_count():
            return keys.series.is_null().to_numpy()
        return keys.series.is_nan().to_numpy() if keys.series.dtype.is_float() else None
    if keys.dtype == object:  # pandas' NA is neither equal nor unequal to itself
        absent = {key for key in set(keys.tolist()) if key is None or (key == key) not in {True}}
        return np.array([key in absent for key in keys.tolist()]) if absent else None
    return np.isnan(keys) if keys.dtype.kind in "fmM" else None


def read(given: Any, name: str, rows: int) -> list[Keys]:
    """Each of its columns."""
    if isinstance(given, str):
        raise TypeError(f"Windows: {name} is {given!r}. Pass the column itself, such as frame[{given!r}].")
    is_list = isinstance(given, list | tuple) and len(given) > 0
    if is_list and all(hasattr(item, "__array__") and np.shape(item) == (rows,) for item in given):
        return [keys for i, item in enumerate(given) for keys in read(item, f"{name}[{i}]", rows)]
    fields = fields_of(given.to_series() if is_pandas_index(given) else given)
    columns: list[Keys] = [*fields] if fields else [np.asarray(given)]
    for keys in columns:
        if (shape := keys.shape if isinstance(keys, np.ndarray) else (len(keys),)) != (rows,):
            raise ValueError(f"Windows: {name} has shape {shape}, but needs one key for each of {rows} rows.")
        if (absent := _absent(keys)) is not None and absent.any():
            raise missing_value(name, int(absent.argmax()))
    return columns


def plain(keys: Keys) -> np.ndarray | None:
    """As numbers or times, if they are such without an object for each row."""
    if isinstance(keys, Field):
        dtype = keys.series.dtype
        if not (dtype.is_numeric() or dtype.is_temporal() or dtype == nw.Boolean):
            return None
        keys = keys.to_numpy()
    return keys if keys.dtype.kind in "biufmM" else None


def factorize(keys: Keys) -> tuple[np.ndarray, list[Any]]:
    """A number for each row, and the key that each number stands for."""
    if isinstance(keys, np.ndarray):
        if keys.dtype == object:
            numbers = {key: number for number, key in enumerate(dict.fromkeys(keys.tolist()))}
            return np.fromiter(map(numbers.__getitem__, keys.tolist()), np.int64, len(keys)), list(numbers)
        distinct = np.unique(keys[np.r_[True, keys[1:] != keys[:-1]]])
        return np.searchsorted(distinct, keys), distinct.tolist()
    if hasattr(keys.native, "factorize"):  # pandas' own takes any object, and reuses a category's codes
        codes, distinct = keys.native.factorize()
        return codes, distinct.tolist()
    series = keys.series.cast(nw.String) if keys.series.dtype in (nw.Categorical, nw.Enum) else keys.series
    found = series.unique().to_list()
    return series.replace_strict(found, list(range(len(found))), return_dtype=nw.Int32).to_numpy(), found
