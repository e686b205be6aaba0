"""Batches of arrays, some of which are sparse."""

import functools

from stoker import _core
from stoker._arrays.trees import Structure, flatten
from stoker._keras.feeding.array_data import ArrayData
from stoker._keras.feeding.arrays import ArraySource, Compiler
from stoker._keras.feeding.source import Batch
from stoker._keras.feeding.sparse import SparseColumn
from stoker._keras.feeding.sparse_batches import Packing, unpacked, warn_if_costly
from stoker._keras.feeding.text_arrays import TextSource


class SparseSource(ArraySource):
    """The engine gathers the rows' spans, and the step reads their nonzeros where they lie."""

    def _load(self, data: ArrayData) -> None:
        super()._load(data)
        self._packing = packing = Packing(data.columns, data.structure, self.batch_size, data.starts)
        self.structure = packing.structure
        self._with_nonzeros = functools.lru_cache(4)(
            lambda program: program.with_last_inputs(packing.arrays())
        )

    def native_loop(self, compiler: Compiler) -> _core.StepLoop:
        return super().native_loop(
            lambda specs: self._with_nonzeros(compiler([*specs, *self._packing.specs()]))
        )

    def typical_specs(self) -> tuple[Structure, list[_core.Spec]]:
        return self.structure, super().typical_specs()[1] + self._packing.specs()

    def next_specs(self) -> tuple[Structure, list[_core.Spec]]:
        return self.structure, super().next_specs()[1] + self._packing.specs()

    def peek(self) -> Batch:
        return super().peek()[0] + self._packing.arrays(), self.structure

    def feed(self, program: _core.Program) -> list[_core.Array]:
        return super().feed(self._with_nonzeros(program))


class _DenseBatches(ArraySource):
    def _load(self, data: ArrayData) -> None:
        super()._load(data)
        self._packing = Packing(data.columns, data.structure, self.batch_size, data.starts)
        for column in data.columns:
            if isinstance(column, SparseColumn):
                warn_if_costly(self.batch_size, column.nonzeros.sample_shape, "it comes with strings")

    def peek(self) -> Batch:
        return flatten(
            unpacked(self._packing.structure.unflatten(super().peek()[0] + self._packing.arrays()))
        )


class SparseTextSource(TextSource, _DenseBatches):
    """The strings are encoded a batch at a time, from batches that have been made dense."""

    def allows_native_loop(self) -> bool:
        return False
