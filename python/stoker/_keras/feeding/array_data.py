"""Inputs, targets and weights that are given as arrays."""

import dataclasses
import hashlib
import math
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.backend.config import floatx
from keras.src.trainers.data_adapters.data_adapter_utils import pack_x_y_sample_weight

from stoker._arrays.trees import Structure, flatten
from stoker._core import DeviceCopies, Window
from stoker._keras.feeding.columns import Column
from stoker._keras.feeding.float_types import FloatTypes
from stoker._keras.feeding.sampling import sampled_rows
from stoker._keras.feeding.sparse import SparseColumn, any_column
from stoker._keras.ops.arguments import is_sparse
from stoker._keras.text.strings import Strings, strings_in


def _is_plain(value: Any) -> bool:
    """Whether `value` is a number, or lists with nothing else at the bottom."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, Number | np.generic | str | bytes | list | tuple)


def is_array_data(x: Any) -> bool:
    """Whether `x` is made of arrays or lists, rather than being a source of batches."""
    if is_sparse(x):
        return True
    if isinstance(x, Mapping):
        return all(item is None or is_array_data(item) for item in x.values())
    if isinstance(x, list | tuple):
        return _is_plain(x) or all(item is None or is_array_data(item) for item in x)
    return hasattr(x, "__array__") or isinstance(x, ArrayData)


def _to_columns(value: Any, name: str, expected: int | None) -> Any:
    """`value` with a Column for each array. A list is one array, unless it holds the `expected` several."""
    if value is None:
        return None
    if isinstance(value, Mapping) and not is_sparse(value):  # as SciPy's DOK is
        # Keras takes an OrderedDict's arrays in their order, and any other's by their sorted keys.
        kind = OrderedDict if isinstance(value, OrderedDict) else dict
        return kind((key, _to_columns(item, f"{name}[{key!r}]", None)) for key, item in value.items())
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*_to_columns(dict(zip(value._fields, value, strict=True)), name, None).values())
    if isinstance(value, list | tuple):
        if _is_plain(value):
            is_several = expected is not None and len(value) == expected > 1
        else:
            is_several = expected != 1 or len(value) == 1
        if is_several:
            items = [_to_columns(item, f"{name}[{i}]", None) for i, item in enumerate(value)]
            return items if isinstance(value, list) else tuple(items)
    return any_column(value, name)


def _count(model: Any, attribute: str) -> int | None:
    """How many inputs or outputs the model has, where it knows."""
    graph = getattr(model, "_functional", model)
    tensors = getattr(graph, attribute, None)
    return len(tensors) if isinstance(tensors, list) else None


def weights_by_class(y: Any, class_weight: Mapping[Any, float]) -> Column:
    if not isinstance(y, Column) or y.text is not None:
        raise ValueError(
            "class_weight needs a single array of numbers as targets. Pass sample_weight instead."
        )
    labels = y.labels() if isinstance(y, SparseColumn) else y.to_numpy()
    if labels.ndim > 1:
        labels = labels[..., 0] if labels.shape[-1] == 1 else labels.argmax(-1)
    classes = np.rint(labels) if labels.dtype.kind == "f" else labels
    weights = np.ones(classes.shape, floatx())
    for label, weight in class_weight.items():
        if not isinstance(label, Number | np.generic):
            raise TypeError(f"class_weight has the key {label!r}, but its keys must be class numbers.")
        weights[classes == label] = weight
    return Column([weights], floatx())


def _content(column: Column) -> bytes:
    if isinstance(column, SparseColumn):
        return column.content()
    values = column.to_numpy().astype(column.dtype)
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64).tobytes()


@dataclass(frozen=True, eq=False)
class ArrayData:
    """Columns of equal length, and how they nest into (x, y, sample_weight)."""

    columns: list[Column]
    names: list[str]
    structure: Structure
    first_row: int = 0  # within what the user passed, for messages
    starts: np.ndarray | None = None  # of the windows, if any column has them
    has_text: bool = False

    @property
    def rows(self) -> int:
        return self.columns[0].shape[0] if self.starts is None else len(self.starts)

    @property
    def has_sparse(self) -> bool:
        return any(isinstance(column, SparseColumn) for column in self.columns)

    def example(self, rows: int) -> Any:
        """A batch of symbolic tensors, as the model sees it."""
        return self.structure.unflatten(
            KerasTensor((rows, *c.nonzeros.sample_shape), c.values_dtype)
            if isinstance(c, SparseColumn)
            else KerasTensor((rows, *c.sample_shape), c.dtype)
            for c in self.columns
        )

    def validation_cut(self, validation_split: float) -> int:
        cut = math.floor(self.rows * (1 - validation_split))
        if not 0 < cut < self.rows:
            raise ValueError(
                f"validation_split={validation_split} leaves no rows on one side of the {self.rows} given. "
                "Give more data, or a fraction further from 0 and 1."
            )
        return cut

    def split(self, validation_split: float) -> tuple["ArrayData", "ArrayData"]:
        cut = self.validation_cut(validation_split)
        return (
            dataclasses.replace(self, columns=[column[:cut] for column in self.columns]),
            dataclasses.replace(self, columns=[column[cut:] for column in self.columns], first_row=cut),
        )

    def at(self, rows: np.ndarray) -> "ArrayData":
        """Those rows, with nothing copied."""
        columns = [dataclasses.replace(column, window=Window(0, None, 1)) for column in self.columns]
        return dataclasses.replace(self, columns=columns, starts=np.ascontiguousarray(rows, np.int64))

    def shared(self) -> "ArrayData":
        """All the loops that read it have one copy on a GPU."""
        columns = [dataclasses.replace(column, copies=DeviceCopies()) for column in self.columns]
        return dataclasses.replace(self, columns=columns)

    def on_host(self) -> "ArrayData":
        columns = [dataclasses.replace(c, parts=list(map(np.asarray, c.parts))) for c in self.columns]
        return dataclasses.replace(self, columns=columns)

    def ready_for_shuffling(self) -> "ArrayData":
        columns = [
            column.ready_for_shuffling(name) for column, name in zip(self.columns, self.names, strict=True)
        ]
        return self if columns == self.columns else dataclasses.replace(self, columns=columns)

    def views_same_memory_as(self, other: "ArrayData") -> bool:
        def layout(data: ArrayData) -> Any:
            return data.structure, [(c.dtype, [p.__array_interface__ for p in c.parts]) for c in data.columns]

        return bool(layout(self) == layout(other))

    def digests(self) -> list[str]:
        """Of a bounded sample of each column, whatever its type. A window counts by its two ends."""
        digests = []
        for column in self.columns:
            width = column.lengths.mean() if isinstance(column, SparseColumn) else math.prod(column.shape[1:])
            rows = sampled_rows(self.rows, math.ceil(width))
            if (window := column.window) is not None and self.starts is not None:
                rows = self.starts[rows] + window.offset
                if window.length is not None:
                    rows = np.r_[rows, rows + (window.length - 1) * window.step]
            digests.append("#" + hashlib.sha256(_content(column[rows])).hexdigest()[:16])
        for strings in strings_in(self.structure.unflatten(self.columns)) if self.has_text else ():
            sample = strings.values[sampled_rows(len(strings.values), math.prod(strings.values.shape[1:]))]
            texts = [x.encode(errors="replace") if isinstance(x, str) else x for x in sample.ravel().tolist()]
            digests.append("#" + hashlib.sha256(b"\0".join(texts)).hexdigest()[:16])
        return digests


def to_array_data(
    model: Any, x: Any, y: Any = None, sample_weight: Any = None, class_weight: Any = None
) -> ArrayData:
    if isinstance(x, ArrayData):
        return x
    if x is None:
        raise ValueError("x is None: pass the model's inputs.")
    x = _to_columns(x, "x", _count(model, "_inputs"))
    outputs = _count(model, "_outputs")
    if outputs == 1 and isinstance(y, list | tuple) and all(len(y) != c.shape[0] for c in flatten(x)[0]):
        outputs = None  # not a row for each sample, so several targets for a custom loss
    y = _to_columns(y, "y", outputs)
    weights = _to_columns(sample_weight, "sample_weight", len(y) if isinstance(y, list | tuple) else 1)
    if class_weight is not None:
        if weights is not None:
            raise ValueError(
                "Both sample_weight and class_weight were given. Multiply them into sample_weight."
            )
        weights = weights_by_class(y, class_weight)
    if y is None and weights is not None:
        raise ValueError(
            "sample_weight was given without y. Pass targets too, or make the weights part of x."
        )
    if isinstance(weights, Column) and not isinstance(y, Column):
        targets, nesting = flatten(y)
        weights = nesting.unflatten([weights] * len(targets))

    stored, structure = flatten(pack_x_y_sample_weight(x, y, weights))
    widest = FloatTypes(model).for_leaves((x, y, weights), len(stored))
    columns = [column.read_as(dtype) for column, dtype in zip(stored, widest, strict=True)]
    names = [
        name for name, tree in (("x", x), ("y", y), ("sample_weight", weights)) for _ in flatten(tree)[0]
    ]
    lengths = [column.shape[0] for column in columns]
    if len(set(lengths)) > 1:
        found = ", ".join(f"{name} has {length}" for name, length in zip(names, lengths, strict=True))
        raise ValueError(f"The arrays differ in their number of rows: {found}. Give each one row per sample.")
    if not any(lengths):
        raise ValueError("The data has no rows. Give at least one sample.")
    if has_text := any(column.text is not None for column in stored):
        structure = flatten(structure.unflatten(c if c.text is None else Strings(c.text, c) for c in stored))[
            1
        ]
    return ArrayData(columns, names, structure, has_text=has_text)


def held_out_rows(model: Any, data: tuple[Any, Any, Any], fraction: float) -> Any:
    """As NumPy arrays and SciPy matrices, in the form of `validation_data`."""
    held_out = to_array_data(model, *data).split(fraction)[1]
    return held_out.structure.unflatten(
        column.to_scipy() if isinstance(column, SparseColumn) else column.to_numpy()
        for column in held_out.columns
    )
