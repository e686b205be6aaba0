"""Training on a SciPy matrix of word counts, on the backend that KERAS_BACKEND names.

Usage: sparse.py [COLUMNS ...]. Every matrix has the same nonzeros. With KERAS_BACKEND=tensorflow, it also
times batches that are sparse tensors already, since Keras is slow to make those from SciPy's.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers
from scipy import sparse
from timing import fastest

ROWS, WORDS, BATCH = 12_800, 50, 128


def counts(columns: int) -> sparse.csr_matrix:
    """Columns are drawn evenly, which leaves a cache the least to keep."""
    random = np.random.default_rng(0)
    share = columns // WORDS
    places = np.arange(WORDS) * share + random.integers(0, share, (ROWS, WORDS))
    values = random.integers(1, 4, places.size).astype("float32")
    return sparse.csr_matrix((values, places.ravel(), np.arange(ROWS + 1) * WORDS), (ROWS, columns))


def ready_batches(x: sparse.csr_matrix, y: np.ndarray) -> Any:
    import tensorflow as tf

    entries = x.tocoo()
    rows = tf.SparseTensor(np.c_[entries.row, entries.col], entries.data, x.shape)
    batches = tf.data.Dataset.from_tensor_slices((rows, y)).batch(BATCH, drop_remainder=True).cache()
    for _ in batches:  # fills the cache
        pass
    return batches.prefetch(2)


def one_epoch(columns: int, hidden: list[int], is_ready: bool) -> Callable[[], object]:
    """A whole call of fit, whose step is compiled already."""
    x, y = counts(columns), np.random.default_rng(1).integers(0, 2, ROWS).astype("float32")
    body = [layers.Dense(units, "relu") for units in hidden]
    model = keras.Sequential([keras.Input((columns,), sparse=True), *body, layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    data = (ready_batches(x, y),) if is_ready else (x, y, BATCH)
    fit = partial(model.fit, *data, shuffle=not is_ready, verbose=0)
    fit(steps_per_epoch=2)
    return fit


def main(widths: list[int], is_ready: bool) -> None:
    source = "cached sparse tensors" if is_ready else "SciPy"
    print(f"{keras.backend.backend()}, from {source}: SGD on {BATCH} rows with {WORDS} nonzeros each")
    for name, hidden in [("Logistic regression", []), ("Dense(64), Dense(1)", [64])]:
        epochs = fastest(*(one_epoch(columns, hidden, is_ready) for columns in widths), turns=3)
        times = [seconds / (ROWS // BATCH) for seconds in epochs]
        for columns, seconds in zip(widths, times, strict=True):
            print(
                f"{name}, {columns:>9,} columns: {seconds * 1e6:8.0f} µs a step, "
                f"{seconds / times[0]:.1f} times the first",
                flush=True,
            )


if __name__ == "__main__":
    chosen = [int(columns) for columns in sys.argv[1:]] or [1_000, 10_000, 100_000, 1_000_000]
    main(chosen, is_ready=False)
    if keras.backend.backend() == "tensorflow":
        main(chosen, is_ready=True)
