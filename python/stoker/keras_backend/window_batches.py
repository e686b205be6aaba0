"""sk.data.Windows, gathered by the engine."""

import dataclasses
from typing import Any

from stoker import _core, _series
from stoker._trees import flatten
from stoker.data import Windows
from stoker.keras_backend.array_batches import ArrayBatches
from stoker.keras_backend.array_data import ArrayData, weights_by_class
from stoker.keras_backend.columns import Column
from stoker.keras_backend.steps import Resetting, Step


def is_native(windows: Any) -> bool:
    """A subclass that makes its own batches is a PyDataset like any other."""
    return isinstance(windows, Windows) and all(
        getattr(type(windows), name) is getattr(Windows, name) for name in ("__getitem__", "__len__")
    )


class WindowBatches(ArrayBatches):
    def __init__(
        self, windows: Windows, steps: Any, shuffles_batches: bool, class_weight: Any, seed: int
    ) -> None:
        shared = getattr(windows, "_device_copies", [None] * len(windows._windows))
        columns = [
            Column([values], _series.dtype_for(values), window, copies)
            for values, window, copies in zip(windows._series.arrays, windows._windows, shared, strict=True)
        ]
        if (weights := windows._sample_weights()) is not None:
            columns.append(Column([weights], "float32"))
        if class_weight is not None:
            if len(columns) != 2:
                raise ValueError("class_weight needs Windows that have targets and are not stateful.")
            columns.append(
                dataclasses.replace(weights_by_class(columns[1], class_weight), window=columns[1].window)
            )
        batch: Any = tuple(columns)
        if windows._resets is not None:
            batch = Resetting(Column([windows._resets], "bool"), batch)
        columns, structure = flatten(batch)
        super().__init__(
            ArrayData(columns, [], structure, starts=windows._starts), windows._batch_size, steps
        )
        self._windows = windows
        if windows._shuffles:
            self._shuffle, self._seed = _core.Shuffle.ROWS, windows._seed
        elif shuffles_batches and not windows._is_stateful:  # as fit does with any PyDataset
            self._shuffle, self._seed = _core.Shuffle.BATCHES, seed

    def example(self) -> Any:
        batch = super().example()
        return batch.data if isinstance(batch, Resetting) else batch

    def start_epoch(self, step: Step, order: int = 0) -> None:
        self._windows.on_epoch_begin()
        super().start_epoch(step, self._windows._epoch if self._windows._shuffles else order)

    def end_training_epoch(self) -> None:
        self._windows.on_epoch_end()

    def next_rows(self) -> list[int]:
        """Each window's last."""
        return list(map(int, self._windows._last_rows(self._loop.next_samples())))

    def place(self) -> dict[str, Any]:
        return {**super().place(), "windows_epoch": self._windows._epoch}

    def resume(self, place: dict[str, Any]) -> None:
        super().resume(place)
        self._windows._epoch = place.get("windows_epoch", 0)
        if self._windows._shuffles:
            self._windows._seed = self._seed
