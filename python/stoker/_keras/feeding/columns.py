"""A user's array, in whatever form, as something that the engine can read in place."""

import dataclasses
import functools
import operator
import sys
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras.src.backend.config import floatx

from stoker._arrays.warnings import PerformanceWarning
from stoker._core import Array, DeviceCopies, Window, ops
from stoker._keras.feeding.float_types import bits
from stoker._keras.feeding.frames import Field, fields_of, is_frame
from stoker._keras.feeding.numbers import to_numbers
from stoker._keras.feeding.strings import to_strings

# Up to this size, an array whose rows are scattered is copied once so that they are not.
_LARGEST_COPY_BYTES = 32 << 20


@dataclass(frozen=True, eq=False)
class Column:
    """One array of a data set: a NumPy array, a data frame's fields side by side, or one of Stoker's."""

    parts: list[Any]
    dtype: str
    window: Window | None = None  # of a series, whose rows are not the samples
    copies: DeviceCopies | None = None  # where several loops share it
    text: np.ndarray | None = None  # the user's strings, whose row numbers are then the one part

    @property
    def shape(self) -> tuple[int, ...]:
        first: tuple[int, ...] = self.parts[0].shape
        return first if len(self.parts) == 1 else (first[0], sum(part.shape[1] for part in self.parts))

    @property
    def sample_shape(self) -> tuple[int, ...]:
        time = () if self.window is None or self.window.length is None else (self.window.length,)
        return (*time, *self.shape[1:])

    def __getitem__(self, rows: slice | np.ndarray) -> "Column":
        return Column([part[rows] for part in self.parts], self.dtype)

    def read_as(self, widest: str) -> "Column":
        return dataclasses.replace(self, dtype=dtype_for(self.dtype, widest))

    def to_array(self) -> Array:
        parts = [Array(part, self.dtype) for part in self.parts]
        return parts[0] if len(parts) == 1 else ops.concatenate(parts, 1)

    def to_numpy(self) -> np.ndarray:
        return np.asarray(self.parts[0]) if len(self.parts) == 1 else np.concatenate(self.parts, 1)

    def ready_for_shuffling(self, name: str) -> "Column":
        """Shuffled rows are read one by one, which is slow if each is spread over the whole array."""
        if self.copies is not None:  # seen to already
            return self
        first = self.parts[0]
        inner_strides = [
            abs(s) for s, extent in zip(first.strides[1:], first.shape[1:], strict=True) if extent > 1
        ]
        if len(self.parts) == 1 and min(inner_strides, default=0) <= max(
            abs(first.strides[0]), first.itemsize
        ):
            return self
        if sum(part.nbytes for part in self.parts) <= _LARGEST_COPY_BYTES:
            return Column([np.ascontiguousarray(self.to_numpy(), self.dtype)], self.dtype)
        warnings.warn(
            f"{name} is stored column by column, as data frames and Fortran arrays are, and is too large to "
            f"copy unasked, so shuffled rows are slow to read. If memory allows, pass "
            f"np.ascontiguousarray({name}, dtype='{self.dtype}').",
            PerformanceWarning,
            stacklevel=2,
        )
        return self


def dtype_for(stored: str, widest: str) -> str:
    """Floats are read as Keras' default float type, unless they and the model both have a wider one."""
    return _dtype_for(stored, widest, floatx())


@functools.cache
def _dtype_for(stored: str, widest: str, default: str) -> str:
    if stored == "complex128" and widest != "float64":
        return "complex64"
    return max(default, min(stored, widest, key=bits), key=bits) if "float" in stored else stored


def _numbers_in(field: Field, name: str) -> np.ndarray:
    if field.nulls() is not None:
        raise ValueError(f"{name} has missing values. Fill them, or drop their rows.")
    numbers = to_numbers(field.to_numpy(), name)
    return numbers if numbers.ndim > 1 else numbers[:, None]


def _text_in(fields: list[Field], name: str) -> np.ndarray | None:
    if "tensorflow" not in sys.modules or not any(field.may_hold_text for field in fields):
        return None
    return to_strings(np.column_stack([field.to_numpy().astype(object) for field in fields]), name)


def to_column(values: Any, name: str) -> Column:
    """With the dtype that it is stored in."""
    fields = None if isinstance(values, Array) else fields_of(values)
    text = to_strings(values, name) if fields is None else _text_in(fields, name)
    if text is not None and text.ndim:
        return Column([np.arange(len(text), dtype=np.int32)], "int32", text=text)
    parts: list[Any]
    if fields is not None:
        parts = [_numbers_in(f, f"{name}[{f.label!r}]" if is_frame(values) else name) for f in fields]
        if not parts:
            raise ValueError(f"{name} is a data frame with no columns.")
    elif isinstance(values, Array):  # a single batch stays on its device
        parts = [values]
    else:
        parts = [to_numbers(values, name)]
    if parts[0].ndim == 0:
        raise ValueError(f"{name} is a single value, but must have a row for each sample.")
    return Column(parts, np.result_type(*parts).name if len(parts) > 1 else parts[0].dtype.name)


_PLAIN_TYPES = "?bBhHiIlLefd"
# Asking a dtype for its name takes microseconds.
_name_of = functools.cache(operator.attrgetter("name"))


def to_tensor(values: Any, widest: str, name: str) -> Array:
    """One array of a batch that Python has made."""
    if type(values) is np.ndarray and values.dtype.char in _PLAIN_TYPES:
        return Array(values, dtype_for(_name_of(values.dtype), widest))
    if isinstance(values, int):
        return Array(values)
    array = values if isinstance(values, Array) else to_numbers(values, name)
    return Array(array, dtype_for(_name_of(array.dtype), widest))
