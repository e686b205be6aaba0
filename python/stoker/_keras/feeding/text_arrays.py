"""Batches of arrays, some of which hold strings."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from stoker import _core
from stoker._arrays import spans
from stoker._arrays.trees import Structure
from stoker._keras.feeding.array_data import ArrayData
from stoker._keras.feeding.arrays import ArraySource, Compiler
from stoker._keras.feeding.source import Batch, Options
from stoker._keras.feeding.strings import Encoder
from stoker._keras.text.recipes import Recipe
from stoker._keras.text.strings import strings_in

# Up to this size, the numbers for all the rows are made at once and kept.
_LARGEST_KEPT_BYTES = 512 << 20
_ROWS_AT_ONCE = 2048


class TextSource(ArraySource):
    """The engine loops over the kept numbers. Where none can be kept, each batch's are made as it is due."""

    def __init__(
        self, data: ArrayData, read: Callable[[], ArrayData], options: Options, encode: Encoder
    ) -> None:
        self._encode = encode
        self._step: Any = None
        super().__init__(data, read, options)

    def _outdate_loops(self) -> None:
        super()._outdate_loops()
        self._encoded: ArrayData | None = None
        self._typical: tuple[Batch, Recipe] | None = None
        self._next: tuple[Any, Batch] | None = None

    def _heed_step(self) -> None:
        if (step := self._encode.step()) is not self._step:
            self._step = step
            self._outdate_loops()

    def _first_batch(self) -> tuple[Batch, Recipe]:
        self._heed_step()
        if self._typical is None:
            data = self._data
            rows = np.arange(self.batch_size) if data.starts is None else data.starts[: self.batch_size]
            arrays = [column[rows].to_array() for column in data.columns]
            self._typical = self._encode.with_recipe(arrays, data.structure)
        return self._typical

    def allows_native_loop(self) -> bool:
        if self.is_watched or self._data.rows <= self.batch_size:
            return False
        (arrays, _), recipe = self._first_batch()
        size = sum(x.size * x.dtype.itemsize for x in arrays[len(self._data.columns) :])
        return recipe.is_by_row and size / self.batch_size * self._data.rows <= _LARGEST_KEPT_BYTES

    def native_loop(self, compiler: Compiler) -> _core.StepLoop:
        if self._encoded is None:
            with spans.span(spans.DATA_SOURCE, _core.Activity.INPUT):
                self._encoded = self._with_numbers()
        self.structure = self._encoded.structure
        return self._loop_over(self._encoded, compiler)

    def _with_numbers(self) -> ArrayData:
        (arrays, structure), recipe = self._first_batch()
        data = self._readable()
        strings = strings_in(data.structure.unflatten(data.columns))
        total = data.columns[0].shape[0]
        numbers = [np.zeros((total, *x.shape[1:]), x.dtype) for x in arrays[len(data.columns) :]]
        used = np.arange(total) if data.starts is None else np.unique(data.starts)
        for start in range(0, len(used) if numbers else 0, _ROWS_AT_ONCE):
            rows = used[start : start + _ROWS_AT_ONCE]
            made = recipe.follow_rows([x.values[x.rows[rows].to_numpy()].astype(object) for x in strings])
            for kept, part in zip(numbers, made, strict=True):
                kept[rows] = part
        like = data.columns[0]
        columns = [dataclasses.replace(like, parts=[x], dtype=x.dtype.name, copies=None) for x in numbers]
        return dataclasses.replace(
            data, columns=data.columns + columns, names=data.names + ["x"] * len(columns), structure=structure
        )

    def typical_specs(self) -> tuple[Structure, list[_core.Spec]]:
        arrays, structure = self._first_batch()[0]
        return structure, _core.specs_of(arrays)

    def start_epoch(self, order: int = 0) -> None:
        super().start_epoch(order)
        self._next = None

    def peek(self) -> Batch:
        self._heed_step()
        if self._next is None or self._next[0] != self.position:
            self._next = self.position, self._encode(*super().peek())
        return self._next[1]

    def next_specs(self) -> tuple[Structure, list[_core.Spec]]:
        self._next = None  # the user's code may have changed the data since a peek
        arrays, structure = self.peek()
        return structure, _core.specs_of(arrays)

    def feed(self, program: _core.Program) -> list[_core.Array]:
        return program(self.take()[0])
