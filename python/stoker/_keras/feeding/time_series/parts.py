"""One array of a series: checked, in the order of the timeline, and copied only if it must be."""

import weakref
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from stoker._core import Window
from stoker._keras.feeding.frames import Field, fields_of
from stoker._keras.feeding.numbers import has_masked_entries, to_numbers
from stoker._keras.feeding.time_series import indexes
from stoker._keras.feeding.time_series.keys import missing_value
from stoker._keras.feeding.time_series.timeline import Timeline

_CHUNK_ELEMENTS = 1 << 20


def places_in(window: Window, starts: np.ndarray) -> np.ndarray:
    """Those that each window reads."""
    within = 0 if window.length is None else window.step * np.arange(window.length)
    return np.asarray(np.add.outer(starts, window.offset + within))


def _any_in_row(mask: np.ndarray) -> np.ndarray:
    return np.asarray(mask.any(tuple(range(1, mask.ndim))))


def _present(given: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """The rows that have no null, and a mask of those that do."""
    if isinstance(given, Field):
        has_objects = given.is_numpy and given.native.dtype == object
        nulls = given.series.is_null().to_numpy() if has_objects else given.nulls()
        if nulls is None or not nulls.any():
            return given.to_numpy(), None
        return given[np.flatnonzero(~nulls)].to_numpy(), nulls
    if has_masked_entries(given):
        masked = np.ma.asarray(given) if isinstance(given, np.ndarray) else np.ma.stack(given)
        array, nulls = masked.data, _any_in_row(np.ma.getmaskarray(masked))
    elif (array := np.asarray(given)).dtype == object and array.ndim:
        nulls = _any_in_row(np.equal(array, np.array(None)))
    else:
        return array, None
    return (array[~nulls], nulls) if nulls.any() else (array, None)


def _numbers(given: Any, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """With a mask of the rows that have a null. Zeros stand in for those, so that integers stay whole."""
    array, nulls = _present(given)
    if array.dtype == object and all(isinstance(item, Number | np.bool_) for item in array.flat):
        array = to_numbers(array, f"Windows: {name}")
    if array.ndim == 0 or not (array.dtype.kind in "biu" or "float" in array.dtype.name):
        raise TypeError(
            f"Windows: {name} must have a row of numbers for each time, but is {array.dtype} of shape "
            f"{array.shape}. Encode it as numbers, such as the codes of a fixed list of categories, or leave "
            "it out."
        )
    array = to_numbers(array, name)
    if nulls is None:
        return array, None
    filled = np.zeros((len(nulls), *array.shape[1:]), array.dtype)
    filled[~nulls] = array
    return filled, nulls


def _as_one_view(columns: list[np.ndarray]) -> np.ndarray | None:
    """If they lie evenly spaced in one array, as those of a block of pandas do."""
    first = columns[0]
    if len(columns) == 1:
        return first if first.ndim > 1 else first[:, None]
    if first.base is None or first.ndim > 1:
        return None
    if any(c.base is not first.base or (c.dtype, c.strides) != (first.dtype, first.strides) for c in columns):
        return None
    spacings = np.diff([column.ctypes.data for column in columns])
    if (spacings != spacings[0]).any():
        return None
    strides = (first.strides[0], int(spacings[0]))
    return np.lib.stride_tricks.as_strided(first, (len(first), len(columns)), strides, writeable=False)


def _side_by_side(columns: list[np.ndarray], order: np.ndarray | None) -> np.ndarray:
    if order is None and (view := _as_one_view(columns)) is not None:
        return view
    widths = [column[:1].size if column.ndim > 1 else 1 for column in columns]
    matrix = np.empty((len(columns[0]), sum(widths)), np.result_type(*columns))
    chunk = max(_CHUNK_ELEMENTS // 16 // matrix.shape[1], 1)  # so that it is written while in the cache
    for first in range(0, len(matrix), chunk):
        places = slice(first, first + chunk)
        rows = places if order is None else order[places].astype(np.intp)
        for column, end, width in zip(columns, np.cumsum(widths), widths, strict=True):
            matrix[places, end - width : end] = column[rows].reshape(-1, width)
    return matrix


def _origin(given: Any) -> Callable[[], Any] | None:
    """Weak, so that a temporary frame is freed. A view may be changed through its base, and costs nothing."""
    if isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.base is not None):
        return lambda: given
    can_change = hasattr(given, "__setitem__") and type(given).__weakrefoffset__
    return weakref.ref(given) if can_change else None


class Part:
    """`values` has a row for each place, of which each window reads those of `window`."""

    def __init__(self, given: Any, name: str, window: Window, timeline: Timeline, is_static: bool) -> None:
        self.name, self.window, self._timeline, self._is_static = name, window, timeline, is_static
        self._origin = _origin(given)
        self._index = indexes.of({name: given}).get(name)
        fields = fields_of(given)
        self._labels = [field.label for field in fields or ()]
        self.library = fields[0].series.implementation if fields else None
        self._take(*self._read(given))

    def _read(self, given: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The values, and by its name the mask of each column that has nulls."""
        order, fields = self._timeline.order, fields_of(given)
        if fields == []:
            raise ValueError(f"Windows: {self.name} is a data frame with no columns.")
        names = [self.name if f.label is None else f"{self.name}[{f.label!r}]" for f in fields or ()]
        read = list(map(_numbers, fields or [given], names := names or [self.name]))
        if (rows := len(read[0][0])) != self._timeline.length:
            raise ValueError(
                f"Windows: {self.name} had {self._timeline.length} rows, and now has {rows}. Make new "
                "Windows, or give them a copy."
            )
        nulls = {
            name: mask if order is None else mask[order]
            for name, (_, mask) in zip(names, read, strict=True)
            if mask is not None
        }
        if fields:
            return _side_by_side([column for column, _ in read], order), nulls
        return read[0][0] if order is None else read[0][0][order], nulls

    def _take(self, values: np.ndarray, nulls: dict[str, np.ndarray]) -> None:
        missing = np.zeros(len(values), bool)
        chunk = max(_CHUNK_ELEMENTS // max(values[:1].size, 1), 1)
        for first in range(0, len(values) if "float" in values.dtype.name else 0, chunk):
            if (is_nan := np.isnan(values[first : first + chunk])).any():
                missing[first : first + chunk] = _any_in_row(is_nan)
        for mask in nulls.values():
            missing |= mask
        self.values, self._nulls = values, nulls
        self.missing = missing if missing.any() else None  # for each place
        if self._is_static:
            self._require_constant()

    def _require_constant(self) -> None:
        timeline = self._timeline
        known = None if self.missing is None else np.flatnonzero(~self.missing)
        values = self.values if known is None else self.values[known]
        before = np.flatnonzero(_any_in_row(values[1:] != values[:-1]))
        before, after = (before, before + 1) if known is None else (known[before], known[before + 1])
        if (changes := timeline.group_at(before) == timeline.group_at(after)).any():
            places = np.array([before[changes][0], after[changes][0]])
            one, other = timeline.rows_at(places)
            was, now = (self.values[place].squeeze().tolist() for place in places)
            raise ValueError(
                f"Windows: {self.name} is Static, but changes from {was} in row {one} to {now} in row {other}"
                f"{timeline.in_group(places[0])}. Give it one value for each of the groups, or pass it "
                "without Static."
            )

    def refresh(self) -> bool:
        """Takes up what the user has changed since it was copied. Returns whether it was copied again."""
        if self._origin is None or (given := self._origin()) is None:
            return False
        is_unmoved = self._timeline.order is None
        if is_unmoved and given is self.values:
            return False
        if self._index is not None and not indexes.agree(self._index, given.index):
            raise ValueError(f"Windows: the rows of {self.name} are now in another order. Make new Windows.")
        values, nulls = self._read(given)
        if values.shape != self.values.shape:
            raise ValueError(
                f"Windows: {self.name} had shape {self.values.shape}, and now has {values.shape}. Make new "
                "Windows, or give them a copy."
            )
        if is_unmoved and np.may_share_memory(values, self.values):
            return False
        # If nothing has changed, loops that are reading the old copy go on sharing it.
        bits = f"u{values.itemsize}"
        is_same = values.dtype == self.values.dtype and np.array_equal(
            values.view(bits), self.values.view(bits)
        )
        self._take(self.values if is_same else values, nulls)
        return True

    @property
    def labels(self) -> list[Any]:
        """For each value in a row: its column's name, or else its number."""
        width = self.values[:1].size
        return self._labels if len(self._labels) == width else list(range(width))

    def columns_shared_with(self, other: "Part") -> list[Any]:
        """The names of those that both have, with the same values."""
        if self.labels != self._labels or other.labels != other._labels:
            return []
        theirs = dict(zip(other._labels, other.values.reshape(len(other.values), -1).T, strict=True))
        return [
            label
            for label, ours in zip(self._labels, self.values.reshape(len(self.values), -1).T, strict=True)
            if label not in (None, "") and label in theirs and np.array_equal(ours, theirs[label], True)
        ]

    def gather(self, starts: np.ndarray) -> np.ndarray:
        return np.asarray(self.values[places_in(self.window, starts)], self.values.dtype.name)

    def touch_missing(self, starts: np.ndarray) -> np.ndarray:
        """For each window, whether it reads a NaN or a null."""
        assert self.missing is not None
        step, first = self.window.step, starts + self.window.offset
        if (self.window.length or 1) == 1:
            return np.asarray(self.missing[first])
        # A place's count is of those before it at that step. It may wrap around, and still differ.
        counts = np.zeros((len(self.missing) // step + 2) * step, np.uint32)
        counts[step : step + len(self.missing)] = self.missing
        np.cumsum(counts.reshape(-1, step), 0, out=counts.reshape(-1, step))
        return np.asarray(counts[(self.window.length or 1) * step :][first] != counts[first])

    def missing_in(self, start: np.ndarray, remedy: str) -> ValueError:
        """Names the first missing value of the window that starts there."""
        assert self.missing is not None
        places = places_in(self.window, start).ravel()
        place = places[self.missing[places]][:1]
        where = next((name for name, mask in self._nulls.items() if mask[place].any()), None)
        if where is None:
            column = np.argwhere(np.isnan(self.values[place]))[:1, 1:].ravel().tolist()
            label = self.labels[column[0]] if len(column) == 1 else tuple(column) or None
            where = self.name if label is None else f"column {label!r} of {self.name}"
        return missing_value(where, int(self._timeline.rows_at(place)[0]), remedy)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_origin": None, "_index": None}


class Weights(Part):
    """One number for each row."""

    def _read(self, given: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        values, nulls = super()._read(given)
        if values[:1].size != 1:
            raise ValueError(
                f"Windows: {self.name} has shape {values.shape}, but needs one weight for each row."
            )
        values = values.reshape(-1) if values.ndim > 1 else values
        return values if values.dtype.kind == "f" else values.astype("float32"), nulls
