"""Sparse data, and the comparison with the same data made dense."""

import keras
import numpy as np
from keras import layers
from parallel_support import assert_agree
from scipy import sparse

import stoker as sk


def counts(rows=45, width=300, each=6):
    """Small whole numbers. Row 3 is full, and rows 0, 7 and the last are empty."""
    random = np.random.default_rng(0)
    dense = random.integers(1, 4, (rows, width)) * (random.random((rows, width)) < each / width)
    dense[3], dense[[0, 7, -1]] = 1, 0
    return sparse.csr_array(dense.astype("float32")), random.integers(0, 3, rows)


def hashed(rows, width, each=5):
    """Any number of columns, in little memory."""
    random = np.random.default_rng(0)
    places = np.repeat(np.arange(rows), each), random.integers(0, width, rows * each)
    return sparse.csr_array((np.ones(rows * each, "float32"), places), (rows, width)), random.integers(
        0, 3, rows
    )


def bag_model(width=300, first=None, optimizer="sgd", units=8, **declared):
    """`first` makes a layer to come before the others."""
    keras.utils.set_random_seed(1)
    hidden = [*([first()] if first else []), layers.Dense(units, "tanh"), layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((width,), **declared), *hidden])
    model.compile(optimizer, "sparse_categorical_crossentropy")
    return model


def trained(model, x, y, batch_size=16, **options):
    """All that a user can see of a short training."""
    history = model.fit(x, y, batch_size, 2, verbose=0, **options).history
    return [*history.values(), model.predict(x, batch_size, verbose=0), *model.get_weights()]


def made_dense(data):
    if isinstance(data, dict) and not sparse.issparse(data):
        return {name: made_dense(part) for name, part in data.items()}
    return data.toarray() if sparse.issparse(data) else data


def check_as_dense(make, x, y, **options):
    assert_agree(trained(make(), x, y, **options), trained(make(), made_dense(x), made_dense(y), **options))


def dense_work(model, x, y, batch_size=16):
    """The steps of a training step that make sparse rows dense."""

    steps = sk.inspect(model, x, y, batch_size=batch_size).steps
    return [step for step in steps if any("sparse_to_dense" in name for name in step.layers)]
