"""Segment sums, and embeddings whose gradient is never stored."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import stoker as sk

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("rows", "width", "count"), [(700, 1, 300), (300, 37, 9000), (3, 4000, 20), (2, 3, 30000)]
)
def test_a_segment_sum_of_taken_rows(rows, width, count):
    x = RANDOM.normal(size=(rows, width)).astype("float32")
    sources, targets = RANDOM.integers(rows, size=(2, count))
    expected = np.zeros((rows, width))
    np.add.at(expected, targets, x[sources])

    def passed(x):
        return ops.segment_sum(ops.take(x, sources, 0), targets, rows)

    np.testing.assert_allclose(passed(x), expected, rtol=1e-6, atol=2e-5)
    np.testing.assert_array_equal(sk.compile(passed)(x), passed(x))


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: "sgd",
        lambda: "adagrad",
        lambda: "adam",
        lambda: keras.optimizers.SGD(0.1, momentum=0.9),
        lambda: keras.optimizers.SGD(0.1, weight_decay=0.1),
    ],
)
def test_an_embedding_trains_as_with_a_dense_gradient(optimizer):
    x, y = RANDOM.integers(5000, size=(24, 7)) // 3 * 3, RANDOM.normal(size=(24, 1))
    x[:, 0] = 4999
    models = []
    for is_eager in (False, True):
        keras.utils.set_random_seed(0)
        model = keras.Sequential(
            [keras.Input((7,), dtype="int32"), layers.Embedding(5000, 12), layers.Flatten()]
        )
        model.add(layers.Dense(1))
        model.compile(optimizer(), "mse", run_eagerly=is_eager)
        model.fit(x, y, batch_size=8, epochs=2, verbose=0)
        models.append(model)
    np.testing.assert_allclose(models[0].get_weights()[0], models[1].get_weights()[0], atol=1e-7)
    assert sk.inspect(models[0]).workspace_bytes < 5000 * 12
