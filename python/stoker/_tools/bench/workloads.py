"""The reference workloads. Only KERAS_BACKEND and the options of `compile` differ between runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stoker._tools import fashion_mnist
from stoker._tools.bench.everyday_workloads import EVERYDAY
from stoker._tools.bench.other_workloads import conv1d, depthwise, recommender, residual, wide
from stoker._tools.bench.workload import OneAtATime, Workload


def mlp(**options: Any) -> Workload:
    """784-128-10 on Fashion-MNIST."""
    from keras import Input, Sequential, layers

    images, labels = fashion_mnist.load()[0]
    model = Sequential(
        [Input((28, 28)), layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(10, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return Workload(model, images / np.float32(255), labels.astype("int32"), 0.35)


def tabular(**options: Any) -> Workload:
    """20-64-64-1 regression."""
    from keras import Input, Sequential, layers

    x = np.random.default_rng(0).normal(size=(64000, 20)).astype("float32")
    model = Sequential([Input((20,)), layers.Dense(64, "relu"), layers.Dense(64, "relu"), layers.Dense(1)])
    model.compile("adam", "mse", metrics=["mae"], **options)
    return Workload(model, x, np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:3], 0.02)


def cnn(**options: Any) -> Workload:
    """Two 3x3 convolutions with pooling and dropout on Fashion-MNIST."""
    from keras import Input, Sequential, layers

    images, labels = (part[:6400] for part in fashion_mnist.load()[0])
    model = Sequential([Input((28, 28, 1))])
    for filters in (32, 64):
        model.add(layers.Conv2D(filters, 3, activation="relu"))
        model.add(layers.MaxPooling2D())
    for layer in (layers.Flatten(), layers.Dropout(0.5), layers.Dense(10, "softmax")):
        model.add(layer)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return Workload(model, images[..., None] / np.float32(255), labels.astype("int32"), 0.7, batch_size=128)


def transformer(**options: Any) -> Workload:
    """An embedding and two attention blocks of width 64, over 64 tokens."""
    from keras import Input, Model, layers

    tokens = Input((64,), dtype="int32")
    x = layers.Embedding(2000, 64)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(64)(layers.Dense(256, "gelu")(x)))
    model = Model(tokens, layers.Dense(2, "softmax")(layers.GlobalAveragePooling1D()(x)))
    model.compile("adamw", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    data = np.random.default_rng(0).integers(0, 2000, (1600, 64)).astype("int32")
    return Workload(model, data, (data[:, :8].mean(1) > 1000).astype("int32"), 0.55)


def windows(**options: Any) -> Workload:
    """LSTM(64) over windows of 900 by 7, with a call of train_on_batch for each."""
    from keras import Input, Sequential, layers

    series = np.random.default_rng(0).normal(size=(939, 7)).astype("float32")
    x, y = (
        sliding_window_view(rows, 900, 0).swapaxes(1, 2)
        for rows in (series, (series[:, :3] > 0).astype("int8"))
    )
    model = Sequential([Input((900, 7)), layers.LSTM(64, return_sequences=True), layers.Dense(3, "sigmoid")])
    options.pop("steps_per_execution", None)  # a call is one step
    model.compile("adam", "binary_crossentropy", **options)
    return OneAtATime(model, x, y, 0.35)


def _recurrent(layer: str, options: dict[str, Any]) -> Workload:
    from keras import Input, Sequential, layers

    x = np.random.default_rng(0).normal(size=(800, 100, 32)).astype("float32")
    model = Sequential([Input((100, 32)), getattr(layers, layer)(128), layers.Dense(1)])
    model.compile("adam", "mse", **options)
    return Workload(model, x, x[:, -3:, 0].sum(1), 1.0)


def lstm(**options: Any) -> Workload:
    """LSTM(128) over 100 steps of 32 features."""
    return _recurrent("LSTM", options)


def gru(**options: Any) -> Workload:
    """GRU(128) over the same."""
    return _recurrent("GRU", options)


def adversarial(**options: Any) -> Workload:
    """An autoencoder against a classifier on Fashion-MNIST, with two optimizers in one step."""
    from stoker._tools.bench.adversarial import make_model

    images = fashion_mnist.load()[0][0][:32000].reshape(-1, 784) / np.float32(255)
    model = make_model()
    model.compile("sgd", "mse", **options)  # neither is used
    return Workload(model, images, np.zeros((len(images), 1), "float32"), 14)


WORKLOADS: dict[str, Callable[..., Workload]] = {
    w.__name__: w
    for group in (
        (mlp, tabular, windows, cnn, transformer, adversarial),
        (lstm, gru, wide, residual, depthwise, conv1d, recommender),
        EVERYDAY,
    )
    for w in group
}
