"""Brings a source of batches back to where it was in another process."""

import hashlib
import random
from typing import Any

import numpy as np
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

from stoker import _core


def random_state() -> dict[str, Any]:
    """Of the generators that Python and NumPy share among all their callers."""
    version, words, spare = random.getstate()
    return {
        "python": [version, np.array(words, np.uint32), spare],
        "numpy": np.random.get_state(legacy=False),
    }


def set_random_state(state: dict[str, Any]) -> None:
    version, words, spare = state["python"]
    random.setstate((version, tuple(words.tolist()), spare))
    np.random.set_state(state["numpy"])


def digest(arrays: list[_core.Array]) -> str:
    return hashlib.sha256(b"".join(array.numpy().tobytes() for array in arrays)).hexdigest()


def is_py_dataset(iterator: Any) -> bool:
    return isinstance(iterator.data_adapter, PyDatasetAdapter)


class _Hollow:
    """A PyDataset with its length and its hooks, whose batches cost nothing."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {}


def pass_over_epochs(iterator: Any, count: int) -> None:
    """Shuffles and calls a PyDataset's hooks as `count` epochs would, and reads none of its batches."""
    adapter = iterator.data_adapter
    dataset, workers = adapter.py_dataset, adapter.enqueuer
    adapter.py_dataset, adapter.enqueuer = _Hollow(dataset), None
    try:
        for _ in range(count):
            for _ in iterator:
                pass
    finally:
        adapter.py_dataset, adapter.enqueuer = dataset, workers
    if workers is not None:
        iterator._current_iterator = None  # it would go on without them
