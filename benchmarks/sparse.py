"""Training on a SciPy matrix of word counts, on the backend that KERAS_BACKEND names.

Usage: sparse.py [COLUMNS ...]. Every matrix has the same nonzeros. Run it with KERAS_BACKEND=tensorflow too.
"""

import sys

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


def seconds_a_step(columns: int, hidden: list[int]) -> float:
    """Of a whole call of fit, after one that compiles."""
    x, y = counts(columns), np.random.default_rng(1).integers(0, 2, ROWS).astype("float32")
    body = [layers.Dense(units, "relu") for units in hidden]
    model = keras.Sequential([keras.Input((columns,), sparse=True), *body, layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    model.fit(x, y, BATCH, steps_per_epoch=2, verbose=0)
    return fastest(lambda: model.fit(x, y, BATCH, verbose=0), turns=3)[0] / (ROWS // BATCH)


def main(widths: list[int]) -> None:
    print(f"{keras.backend.backend()}: SGD on batches of {BATCH} rows, each with {WORDS} nonzeros")
    for name, hidden in [("Logistic regression", []), ("Dense(64), Dense(1)", [64])]:
        times = [seconds_a_step(columns, hidden) for columns in widths]
        for columns, seconds in zip(widths, times, strict=True):
            print(
                f"{name}, {columns:>9,} columns: {seconds * 1e6:8.0f} µs a step, "
                f"{seconds / times[0]:.1f} times the first",
                flush=True,
            )


if __name__ == "__main__":
    main([int(columns) for columns in sys.argv[1:]] or [1_000, 10_000, 100_000, 1_000_000])
