"""A SciPy matrix as a column. Each row is a span of its nonzeros, and those are what is batched."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker._core import Array, current_device
from stoker._keras.feeding.columns import Column, dtype_for, to_column
from stoker._keras.feeding.numbers import to_numbers
from stoker._keras.ops.arguments import is_sparse

_MOST_PLACES = np.iinfo(np.int32).max


class Nonzeros:
    """A CSR matrix with sorted columns and no duplicates, and the engine's copies of it."""

    def __init__(self, matrix: Any, sample_shape: tuple[int, ...]) -> None:
        self.matrix, self.sample_shape = matrix, sample_shape
        self._copies: dict[tuple[str, int, str], list[Array]] = {}

    def arrays(self, dtype: str, size: int) -> list[Array]:
        """The columns and the values on the current device, each padded to `size`."""
        if (key := (dtype, size, current_device())) not in self._copies:
            parts = (self.matrix.indices, "int32"), (to_numbers(self.matrix.data, "A sparse matrix"), dtype)
            self._copies[key] = [Array(_padded(part, size), kind) for part, kind in parts]
        return self._copies[key]


def _padded(part: np.ndarray, size: int) -> np.ndarray:
    padded = np.zeros(size, part.dtype)
    padded[: len(part)] = part
    return padded


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseColumn(Column):
    """Its one part has, for each row, where its nonzeros start and how many they are."""

    nonzeros: Nonzeros
    values_dtype: str

    @classmethod
    def of(cls, nonzeros: Nonzeros, values_dtype: str) -> "SparseColumn":
        starts = nonzeros.matrix.indptr
        spans = np.empty((len(starts) - 1, 2), np.int32)
        spans[:, 0], spans[:, 1] = starts[:-1], starts[1:] - starts[:-1]
        return cls([spans], "int32", nonzeros=nonzeros, values_dtype=values_dtype)

    @property
    def lengths(self) -> np.ndarray:
        return np.asarray(self.parts[0][:, 1])

    def __getitem__(self, rows: slice | np.ndarray) -> "SparseColumn":
        return self.of(Nonzeros(self.nonzeros.matrix[rows], self.nonzeros.sample_shape), self.values_dtype)

    def read_as(self, widest: str) -> "SparseColumn":
        return dataclasses.replace(self, values_dtype=dtype_for(self.values_dtype, widest))

    def to_scipy(self) -> Any:
        matrix, shape = self.nonzeros.matrix, (self.shape[0], *self.nonzeros.sample_shape)
        return matrix if len(shape) == 2 else matrix.tocoo().reshape(shape)

    def to_numpy(self) -> np.ndarray:
        return to_numbers(self.to_scipy().toarray(), "A sparse matrix")

    def to_array(self) -> Array:
        return Array(self.to_numpy(), self.values_dtype)

    def labels(self) -> np.ndarray:
        """The classes, if the rows are one-hot. Else the rows themselves."""
        if len(self.nonzeros.sample_shape) == 1 and self.nonzeros.sample_shape[0] > 1:
            return np.asarray(self.nonzeros.matrix.argmax(axis=1)).ravel()
        return self.to_numpy()

    def content(self) -> bytes:
        """The same for equal matrices, however they were stored."""
        matrix = self.nonzeros.matrix.copy()
        matrix.eliminate_zeros()
        values = matrix.data.astype(self.values_dtype)
        places = np.r_[self.nonzeros.sample_shape, matrix.indptr, matrix.indices].astype(np.int64)
        return bytes(places.tobytes() + values.astype(np.result_type(values, np.float64)).tobytes())


def _canonical(given: Any, name: str) -> Any:
    """As CSR. The user's matrix is left as it is."""
    matrix = (given if given.ndim == 2 else given.reshape(given.shape[0], math.prod(given.shape[1:]))).tocsr()
    try:
        # A new object, since SciPy remembers that a matrix was in order even if its arrays have changed.
        matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
        matrix.check_format()
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}. Build it again.") from error
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if matrix.shape[1] >= _MOST_PLACES or matrix.nnz > _MOST_PLACES * 3 // 4:
        raise ValueError(
            f"{name} is a sparse matrix with {matrix.shape[1]} columns and {matrix.nnz} nonzeros, too many "
            "for 32-bit positions. Hash it to fewer columns, or give it a batch at a time from a PyDataset."
        )
    return matrix


def any_column(values: Any, name: str) -> Column:
    if not is_sparse(values):
        return to_column(values, name)
    if values.ndim == 1 or 0 in values.shape:
        return to_column(values.toarray(), name)
    return SparseColumn.of(Nonzeros(_canonical(values, name), values.shape[1:]), _dtype_name(values.dtype))


def _dtype_name(stored: np.dtype[Any]) -> str:
    return to_numbers(np.empty(0, stored), "A sparse matrix").dtype.name
