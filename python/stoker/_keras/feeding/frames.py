"""The data frames and series of pandas, Polars and Arrow, a field at a time."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pyarrow, is_pandas_dataframe


@dataclass(frozen=True, eq=False)
class Field:
    """A column of a frame, or a series."""

    label: Any
    native: Any

    @property
    def series(self) -> "nw.Series[Any]":
        series: nw.Series[Any] = nw.from_native(self.native, series_only=True)
        return series

    @property
    def is_numpy(self) -> bool:
        """Then it has no nulls, only what a NumPy array may hold."""
        return isinstance(getattr(self.native, "dtype", None), np.dtype)

    @property
    def may_hold_text(self) -> bool:
        return self.series.dtype in (nw.String, nw.Binary, nw.Categorical, nw.Enum, nw.Object)

    def __len__(self) -> int:
        return len(self.native)

    def __getitem__(self, rows: np.ndarray) -> "Field":
        return Field(self.label, self.series[rows].to_native())

    def nulls(self) -> np.ndarray | None:
        """A mask, if there are any."""
        if self.is_numpy or not self.series.null_count():
            return None
        return self.series.is_null().to_numpy()

    def to_numpy(self) -> np.ndarray:
        """A view where the library has one. Times with a zone are in UTC."""
        if self.is_numpy:
            return np.asarray(self.native)
        series = self.series
        if series.dtype == nw.Decimal:
            series = series.cast(nw.Float64)
        elif series.dtype == nw.Date:
            series = series.cast(nw.Datetime("ms"))
        return np.array(series.to_list()) if series.dtype.is_nested() else series.to_numpy()


def _arrow_field(label: Any, column: Any) -> Field:
    arrow = get_pyarrow()
    column = arrow.chunked_array([column]) if isinstance(column, arrow.Array) else column
    return Field(
        label, column.cast(column.type.value_type) if arrow.types.is_dictionary(column.type) else column
    )


def is_frame(values: Any) -> bool:
    arrow = get_pyarrow()
    return nw.dependencies.is_into_dataframe(values) or bool(arrow and isinstance(values, arrow.RecordBatch))


def fields_of(values: Any) -> list[Field] | None:
    """None if it is neither a frame nor a series."""
    if isinstance(values, np.ndarray | list | tuple):
        return None
    if is_pandas_dataframe(values):  # whose labels may repeat, which Narwhals refuses
        return [Field(label, column) for label, column in values.items()]
    if arrow := get_pyarrow():  # Narwhals knows only its tables and chunked arrays
        if isinstance(values, arrow.Table | arrow.RecordBatch):
            return list(map(_arrow_field, values.column_names, values.columns))
        if isinstance(values, arrow.Array | arrow.ChunkedArray):
            return [_arrow_field(None, values)]
    wrapped = nw.from_native(values, pass_through=True, eager_only=True, allow_series=True)
    if isinstance(wrapped, nw.DataFrame):
        return [Field(series.name, series.to_native()) for series in wrapped.iter_columns()]
    return [Field(wrapped.name, wrapped.to_native())] if isinstance(wrapped, nw.Series) else None
