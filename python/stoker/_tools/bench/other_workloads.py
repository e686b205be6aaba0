"""Kinds of model that the reference workloads leave out, so that none can hide a cliff."""

from typing import Any

import numpy as np

from stoker._tools import fashion_mnist
from stoker._tools.bench.workload import Workload


def _on_images(
    make: Any, count: int, batch_size: int, learned_loss: float, options: dict[str, Any]
) -> Workload:
    from keras import Input, Model, layers

    images, labels = (part[:count] for part in fashion_mnist.load()[0])
    inputs = Input((28, 28, 1))
    model = Model(inputs, layers.Dense(10, "softmax")(make(inputs)))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    x = images[..., None] / np.float32(255)
    return Workload(model, x, labels.astype("int32"), learned_loss, batch_size)


def _normalised(layer: Any, x: Any) -> Any:
    from keras import layers

    return layers.BatchNormalization()(layer(x))


def wide(**options: Any) -> Workload:
    """784-2048-2048-10 at batch 256."""
    from keras import layers

    def make(x: Any) -> Any:
        return layers.Dense(2048, "relu")(layers.Dense(2048, "relu")(layers.Flatten()(x)))

    return _on_images(make, 2560, 256, 0.8, options)


def residual(**options: Any) -> Workload:
    """Three residual blocks of 16, 32 and 64 channels, with BatchNormalization."""
    from keras import layers

    def convolved(x: Any, filters: int, size: int, stride: int = 1) -> Any:
        return _normalised(layers.Conv2D(filters, size, stride, "same", use_bias=False), x)

    def make(x: Any) -> Any:
        x = layers.ReLU()(convolved(x, 16, 3))
        for filters, stride in ((16, 1), (32, 2), (64, 2)):
            branch = convolved(layers.ReLU()(convolved(x, filters, 3, stride)), filters, 3)
            x = layers.ReLU()(branch + (x if stride == 1 else convolved(x, filters, 1, stride)))
        return layers.GlobalAveragePooling2D()(x)

    return _on_images(make, 480, 32, 1.4, options)


def depthwise(**options: Any) -> Workload:
    """Four blocks in the style of MobileNet, of 64 to 256 channels."""
    from keras import layers

    def make(x: Any) -> Any:
        x = layers.ReLU(6)(_normalised(layers.Conv2D(32, 3, 2, "same", use_bias=False), x))
        for filters, stride in ((64, 1), (128, 2), (128, 1), (256, 2)):
            x = layers.ReLU(6)(_normalised(layers.DepthwiseConv2D(3, stride, "same", use_bias=False), x))
            x = layers.ReLU(6)(_normalised(layers.Conv2D(filters, 1, use_bias=False), x))
        return layers.GlobalAveragePooling2D()(x)

    return _on_images(make, 480, 32, 1.2, options)


def conv1d(**options: Any) -> Workload:
    """Three Conv1D layers of 64 filters over 256 steps of 8 features."""
    from keras import Input, Sequential, layers

    x = np.random.default_rng(0).normal(size=(1600, 256, 8)).astype("float32")
    y = np.arange(len(x), dtype="int32") % 4
    x[..., 0] += np.sin(np.arange(256) * 0.3 * (1 + y[:, None]))
    hidden = [
        layers.Conv1D(64, 5, activation="relu"),
        layers.MaxPooling1D(),
        layers.Conv1D(64, 5, padding="causal", dilation_rate=2, activation="relu"),
        layers.Conv1D(64, 3, 2, "same", activation="relu"),
        layers.GlobalAveragePooling1D(),
    ]
    model = Sequential([Input((256, 8)), *hidden, layers.Dense(4, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return Workload(model, x, y, 0.3)


def recommender(**options: Any) -> Workload:
    """Embeddings of width 32 for 1,000,000 users and 10,000 items, at batch 256."""
    from keras import Input, Model, layers

    random = np.random.default_rng(0)
    pairs = random.integers(0, [1_000_000, 10_000], (2560, 2)).astype("int32")
    ids = Input((2,), dtype="int32")
    both = [layers.Embedding(rows, 32)(ids[:, i]) for i, rows in enumerate((1_000_000, 10_000))]
    model = Model(ids, layers.Dense(1)(layers.Dense(64, "relu")(layers.Concatenate()(both))))
    model.compile("adam", "mse", **options)
    return Workload(model, pairs, random.normal(size=(len(pairs), 1)).astype("float32"), 0.92, 256)
