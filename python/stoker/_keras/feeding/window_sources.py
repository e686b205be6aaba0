"""sk.data.Windows, gathered by the engine."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from stoker import _core
from stoker._arrays.trees import flatten
from stoker._keras.feeding.array_data import ArrayData, weights_by_class
from stoker._keras.feeding.arrays import ArraySource
from stoker._keras.feeding.columns import Column, dtype_for
from stoker._keras.feeding.float_types import FloatTypes
from stoker._keras.feeding.py_datasets import PyDatasetReader
from stoker._keras.feeding.source import Lanes, Options, Source
from stoker._keras.feeding.streams import StreamSource
from stoker._keras.feeding.target_weights import WeightedTargets
from stoker._keras.feeding.time_series.series import each
from stoker._keras.feeding.windows import Windows


def _keeps(windows: Windows, *names: str) -> bool:
    return all(
        name not in vars(windows) and getattr(type(windows), name) is getattr(Windows, name) for name in names
    )


def is_native(windows: Any) -> bool:
    """A subclass that makes its own batches is read as a PyDataset."""
    return isinstance(windows, Windows) and _keeps(windows, "__getitem__", "__len__", "num_batches")


def source_for(model: Any, x: Any, options: Options) -> Source | None:
    if is_native(x):
        return WindowSource(model, x, options)
    return StreamSource(model, x, _SubclassReader(x, options), options) if isinstance(x, Windows) else None


def _lanes_in_use(windows: Windows) -> np.ndarray | None:
    return None if windows._weights is None or windows._weights.all() else windows._weights > 0


def _has_weights(windows: Windows) -> bool:
    return len(windows._series.nest) == 3


def _to_array_data(model: Any, windows: Windows, class_weight: Any) -> ArrayData:
    shared = getattr(windows, "_device_copies", None)
    parts, nesting = flatten(windows._series.nest)
    columns = []
    for part, widest in zip(
        parts, FloatTypes(model).for_leaves(windows._series.nest, len(parts)), strict=True
    ):
        dtype = dtype_for(part.values.dtype.name, widest)
        copies = None if shared is None else shared.setdefault((part, dtype), _core.DeviceCopies())
        columns.append(Column([part.values], dtype, part.window, copies))
    batch: Any = nesting.unflatten(columns)
    if (weights := windows._lane_weights(slice(None))) is not None:
        batch = (*batch[:2], each(lambda values: Column([values], "float32"), weights))
    if class_weight is not None:
        if len(batch) != 2:
            raise ValueError(
                "class_weight needs Windows that have targets, are not stateful, and have no sample_weight. "
                "Multiply it into the sample_weight of Windows."
            )
        batch = (
            *batch,
            dataclasses.replace(weights_by_class(batch[1], class_weight), window=columns[-1].window),
        )
    if _has_weights(windows):
        batch = WeightedTargets(*batch)
    if windows._resets is not None:
        in_use = _lanes_in_use(windows)
        batch = Lanes(
            Column([windows._resets], "bool"), None if in_use is None else Column([in_use], "bool"), batch
        )
    columns, structure = flatten(batch)
    return ArrayData(columns, [], structure, starts=windows._starts)


class WindowSource(ArraySource):
    def __init__(self, model: Any, windows: Windows, options: Options) -> None:
        def read() -> ArrayData:
            if not hasattr(windows, "_device_copies"):  # else other threads are reading it
                windows._refresh()
            return _to_array_data(model, windows, options.class_weight)

        super().__init__(read(), read, Options(windows._batch_size, options.steps))
        self._windows, self._is_training, self.is_stateful = (
            windows,
            options.is_training,
            windows._is_stateful,
        )
        self.given = windows
        if options.mode == "predict":
            windows._predicted_epoch = windows._epoch
        if windows._shuffles:
            self._shuffle, self._seed = _core.Shuffle.ROWS, windows._seed
        elif options.shuffle and not windows._is_stateful:  # as fit does with any PyDataset
            self._shuffle, self._seed = _core.Shuffle.BATCHES, options.seed

    def example(self) -> Any:
        batch = super().example()
        return batch.data if isinstance(batch, Lanes) else batch

    def start_epoch(self, order: int = 0) -> None:
        self._windows.on_epoch_begin()
        if not _keeps(self._windows, "on_epoch_begin", "on_epoch_end"):
            self.refresh()
        super().start_epoch(self._windows._epoch if self._windows._shuffles else order)

    def end_epoch(self) -> None:
        _end_epoch(self._windows, self._is_training)

    def next_rows(self) -> list[int]:
        """Each window's last."""
        return list(map(int, self._windows._last_rows(self._gatherer().next_samples())))

    def place(self) -> dict[str, Any]:
        return {**super().place(), "windows_epoch": self._windows._epoch}

    def resume(self, place: dict[str, Any]) -> None:
        super().resume(place)
        self._windows._epoch = place.get("windows_epoch", 0)
        if self._windows._shuffles:
            self._windows._seed = self._seed


def _end_epoch(windows: Windows, has_trained: bool) -> None:
    """Only training moves on to a new order, so that `rows` is that of the predictions."""
    epoch = windows._epoch
    windows.on_epoch_end()
    if not has_trained:
        windows._epoch = epoch


class _SubclassReader(PyDatasetReader):
    def __init__(self, windows: Windows, options: Options) -> None:
        windows._refresh()
        self.is_stateful = windows._is_stateful
        if options.mode == "predict":
            windows._predicted_epoch = windows._epoch
        if self.is_stateful and windows.num_batches != Windows.__len__(windows):
            raise ValueError(
                "A subclass of stateful Windows must keep their number of batches, so that each lane's state "
                "is reset at the right one. Choose the rows before making the Windows."
            )
        super().__init__(windows, options)

    def _order(self) -> Iterable[int]:
        return range(self.length or 0) if self.is_stateful else super()._order()

    def _standard(self, index: int, batch: Any) -> Any:
        windows, batch = self._dataset, super()._standard(index, batch)
        if _has_weights(windows) and isinstance(batch, tuple) and len(batch) == 3:
            batch = WeightedTargets(*batch)
        if not self.is_stateful:
            return batch
        rows = slice(index * windows._batch_size, (index + 1) * windows._batch_size)
        in_use = _lanes_in_use(windows)
        return Lanes(windows._resets[rows], None if in_use is None else in_use[rows], batch)

    def end_epoch(self) -> None:
        self.close()
        _end_epoch(self._dataset, self._options.is_training)

    def rewind(self) -> None:
        self.close()
        _end_epoch(self._dataset, has_trained=False)
