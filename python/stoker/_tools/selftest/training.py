"""Short trainings, each held to the same training on the CPU."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

import stoker as sk


def _train(width: int, batch_size: int, batches: int) -> tuple[list[np.ndarray], Any]:
    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(batch_size * batches + 5, width)).astype("float32")
    layers = keras.layers
    model = keras.Sequential([layers.Dense(width, "tanh"), layers.Dropout(0.1), layers.Dense(4, "softmax")])
    model.compile(keras.optimizers.SGD(0.05, momentum=0.9), "sparse_categorical_crossentropy")
    model.fit(x, x[:, :4].argmax(1), batch_size, epochs=2, verbose=0)
    return model.get_weights(), model.predict(x, batch_size, verbose=0)


def _compare_with_cpu(
    width: int, batch_size: int, batches: int, setting: Any = contextlib.nullcontext
) -> None:
    with sk.device("cpu"):
        expected_weights, expected_predictions = _train(width, batch_size, batches)
    with setting():
        weights, predictions = _train(width, batch_size, batches)
    for found, expected in zip(
        [*weights, predictions], [*expected_weights, expected_predictions], strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=2e-5)


@contextlib.contextmanager
def _little_memory() -> Iterator[None]:
    """Too little for the data, which must then stream."""
    before = sk.memory.stats()
    sk.memory.set_limit(before.in_use + (1 << 20))
    try:
        yield
    finally:
        sk.memory.set_limit(before.limit)


def _stop_at_a_bad_label() -> None:
    model = keras.Sequential([keras.layers.Dense(3, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    labels = np.zeros(400, "int32")
    labels[301] = 3
    with np.testing.assert_raises_regex(sk.OutOfRangeError, "label 3 in row 301"):
        model.fit(np.ones((400, 2)), labels, batch_size=4, shuffle=False, verbose=0)
    np.testing.assert_equal(int(model.optimizer.iterations), 301 // 4)


CHECKS: dict[str, Callable[[], None]] = {
    "training": lambda: _compare_with_cpu(48, 32, 100),
    "training on streamed data": lambda: _compare_with_cpu(48, 32, 100, _little_memory),
    "training with large products": lambda: _compare_with_cpu(512, 512, 2),
    "training stops at a bad label": _stop_at_a_bad_label,
}
