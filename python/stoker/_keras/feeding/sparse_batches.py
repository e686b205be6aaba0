"""Batches with sparse rows, in the fixed shapes that a compiled step takes."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import optree
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.backend.common.name_scope import name_scope
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight

from stoker import _core
from stoker._arrays.trees import Structure, flatten
from stoker._arrays.warnings import PerformanceWarning
from stoker._keras.feeding.columns import Column
from stoker._keras.feeding.source import Batch
from stoker._keras.feeding.sparse import SparseColumn
from stoker._keras.ops import distribution_lib

# A dense batch with fewer elements is not worth a warning.
_COSTLY_DENSE_SIZE = 1 << 22


@dataclass(frozen=True)
class Layout:
    """All that a program knows of a sparse matrix."""

    leaf: int  # of the batch, which holds the rows' spans
    sample_shape: tuple[int, ...]
    capacity: int  # no batch has more nonzeros

    @property
    def width(self) -> int:
        return math.prod(self.sample_shape)

    @property
    def scope(self) -> str:
        """What sk.inspect and the profile call the work of making the rows dense."""
        return f"sparse_to_dense_{self.leaf}"


class Stored(NamedTuple):
    layout: Layout
    columns: Any
    values: Any


class WithSparse(NamedTuple):
    """A batch with spans in place of its sparse rows, and then the nonzeros that those point into."""

    data: Any
    stored: list[Stored]


_register: Any = optree.register_pytree_node
_register(Layout, lambda layout: ([], layout), lambda layout, _: layout, namespace="keras")


def _rounded_up(count: int) -> int:
    """To one of few sizes, since each has a program of its own. A large one wastes at most a quarter."""
    power = 1 << max(count - 1, 255).bit_length()
    step = power if power <= 1 << 20 else power // 8
    return max(-(-count // step), 1) * step


def _has_own_data() -> bool:
    return distribution_lib.spans_ranks() and not distribution_lib.current().auto_shard_dataset


class Packing:
    """Adds the nonzeros to batches of `rows` of these columns. `chosen` are the rows in use, if not all."""

    def __init__(
        self, columns: list[Any], structure: Structure, rows: int, chosen: np.ndarray | None = None
    ) -> None:
        self._parts: list[tuple[SparseColumn, int]] = []
        stored = []
        for leaf, column in enumerate(columns):
            if not isinstance(column, SparseColumn):
                continue
            lengths = column.lengths if chosen is None else column.lengths[chosen]
            most = int(np.partition(lengths, -rows)[-rows:].sum())
            shape = column.nonzeros.sample_shape
            # Ranks cannot read each other's rows, so they must add up gradients, as they do for full rows.
            capacity = _rounded_up(max(most, math.prod(shape)) if _has_own_data() else most)
            stored.append(Stored(Layout(leaf, shape, capacity), 0, 0))
            # Longer than a batch, or replicas would take it for one of the batch's arrays.
            self._parts.append((column, _rounded_up(max(column.nonzeros.matrix.nnz, rows + 1))))
        self.structure = flatten(WithSparse(structure.unflatten(range(len(columns))), stored))[1]

    def arrays(self) -> list[_core.Array]:
        """Those that come after the batch's own."""
        return [x for column, size in self._parts for x in column.nonzeros.arrays(column.values_dtype, size)]

    def specs(self) -> list[_core.Spec]:
        return [
            _core.Spec((size,), dtype)
            for column, size in self._parts
            for dtype in ("int32", column.values_dtype)
        ]


def packed(leaves: list[Any], structure: Structure, has_text: bool) -> Batch:
    """A single batch, whose leaves are arrays and SparseColumns."""
    sparse = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, SparseColumn)}
    if not sparse:
        return leaves, structure
    # Ranks must agree on the shapes of a batch, which here would follow each one's nonzeros.
    if has_text or _has_own_data():
        reason = "it comes with strings" if has_text else "each rank has batches of its own"
        for column in sparse.values():
            warn_if_costly(column.shape[0], column.nonzeros.sample_shape, reason)
        return [sparse[i].to_array() if i in sparse else x for i, x in enumerate(leaves)], structure
    if len(lengths := {column.shape[0] for column in sparse.values()}) > 1:
        raise ValueError(
            f"The sparse matrices of a batch have {sorted(lengths)} rows. Give each one row per sample."
        )
    packing = Packing(leaves, structure, lengths.pop())
    arrays = [Column.to_array(sparse[i]) if i in sparse else x for i, x in enumerate(leaves)]
    return arrays + packing.arrays(), packing.structure


def unpacked(batch: Any) -> Any:
    """As the model sees it. In a trace, rows that only products read are never made dense."""
    if type(batch) is not WithSparse:
        return batch
    leaves, structure = flatten(batch.data)
    for layout, columns, values in batch.stored:
        with name_scope(layout.scope):
            rows = _core.parts.sparse_rows(
                leaves[layout.leaf], columns, values, layout.width, layout.capacity
            )
        leaves[layout.leaf] = rows.reshape(rows.shape[0], *layout.sample_shape)
    return structure.unflatten(leaves)


def outlined(batch: Any) -> Any:
    """To build a model from: with symbolic tensors for its sparse rows."""
    if type(batch) is not WithSparse:
        return batch
    leaves, structure = flatten(batch.data)
    for layout, _, values in batch.stored:
        shape = (leaves[layout.leaf].shape[0], *layout.sample_shape)
        leaves[layout.leaf] = KerasTensor(shape, values.dtype)
    return structure.unflatten(leaves)


def _is_costly(rows: int, sample_shape: tuple[int, ...]) -> bool:
    return rows * math.prod(sample_shape) >= _COSTLY_DENSE_SIZE


def warn_if_costly(rows: int, sample_shape: tuple[int, ...], reason: str) -> None:
    if _is_costly(rows, sample_shape):
        warnings.warn(
            f"Each batch of a sparse matrix with {math.prod(sample_shape)} columns is made dense, because "
            f"{reason}. That is much slower. Only a compiled step on numbers that passes the matrix straight "
            "to Dense, or to another product, follows its nonzeros.",
            PerformanceWarning,
            stacklevel=2,
        )


def warn_if_made_dense(structure: Structure, specs: list[_core.Spec], program: _core.Program | None) -> None:
    """For a step with that program, or an eager one. Targets are as large as the predictions in any case."""
    batch: Any = structure.unflatten(specs)
    leaves, inputs = flatten(batch.data)[0], flatten(unpack_x_y_sample_weight(batch.data)[0])[0]
    for layout, _, _ in batch.stored:
        rows = leaves[layout.leaf].shape[0]
        if layout.leaf >= len(inputs) or not _is_costly(rows, layout.sample_shape):
            continue
        if program is None:
            warn_if_costly(rows, layout.sample_shape, "the step runs eagerly")
        elif any(name.endswith(layout.scope) for k in program.summarize().kernels for name in k.layers):
            warn_if_costly(rows, layout.sample_shape, "something other than a product reads it")
