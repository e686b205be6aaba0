"""Ten kinds of model that people often train, written as they write them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stoker._tools import fashion_mnist
from stoker._tools.bench.workload import Workload


def _chain(x: Any, *layers: Callable[[Any], Any]) -> Any:
    for layer in layers:
        x = layer(x)
    return x


def _classifier(inputs: Any, features: Any, classes: int, options: dict[str, Any]) -> Any:
    from keras import Model, layers, losses

    model = Model(inputs, layers.Dense(classes)(features))
    model.compile("adam", losses.SparseCategoricalCrossentropy(from_logits=True), **options)
    return model


def _pictures(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Fashion-MNIST as 32 x 32 with three channels."""
    images, labels = (part[:count] for part in fashion_mnist.load()[0])
    padded = np.pad(images / np.float32(255), ((0, 0), (2, 2), (2, 2)))
    return np.stack([padded, padded**2, 1 - padded], -1), labels.astype("int32")


def batchnorm(**options: Any) -> Workload:
    """An MLP of 3 x 256 with BatchNormalization and dropout, at batch 128."""
    from keras import Input, layers

    x = inputs = Input((100,))
    for _ in range(3):
        x = _chain(x, layers.Dense(256), layers.BatchNormalization(), layers.ReLU(), layers.Dropout(0.3))
    rows = np.random.default_rng(0).normal(size=(25600, 100)).astype("float32")
    return Workload(_classifier(inputs, x, 10, options), rows, rows[:, :10].argmax(1).astype("int32"), 1, 128)


def vgg(**options: Any) -> Workload:
    """Three pairs of 3x3 convolutions, of 32 to 128 filters, on 32 x 32 pictures at batch 64."""
    from keras import Input, layers

    x = inputs = Input((32, 32, 3))
    for filters in (32, 64, 128):
        pair = (layers.Conv2D(filters, 3, padding="same", activation="relu") for _ in range(2))
        x = _chain(x, *pair, layers.MaxPooling2D())
    x = _chain(x, layers.Flatten(), layers.Dense(256, "relu"), layers.Dropout(0.5))
    return Workload(_classifier(inputs, x, 10, options), *_pictures(640), 1.5, 64)


def unet(**options: Any) -> Workload:
    """A U-Net of 32 to 128 channels with GroupNormalization, on 32 x 32 pictures at batch 16."""
    from keras import Input, Model, layers

    def block(x: Any, filters: int) -> Any:
        for _ in range(2):
            convolution = layers.Conv2D(filters, 3, padding="same")
            x = _chain(x, convolution, layers.GroupNormalization(8), layers.Activation("swish"))
        return x

    x = inputs = Input((32, 32, 3))
    skipped = []
    for filters in (32, 64):
        skipped.append(x := block(x, filters))
        x = layers.MaxPooling2D()(x)
    x = block(x, 128)
    for filters in (64, 32):
        larger = layers.Conv2DTranspose(filters, 3, 2, "same")(x)
        x = block(layers.Concatenate()([larger, skipped.pop()]), filters)
    model = Model(inputs, layers.Conv2D(1, 1, activation="sigmoid")(x))
    model.compile("adam", "binary_crossentropy", **options)
    pictures = _pictures(160)[0]
    return Workload(model, pictures, (pictures[..., :1] > 0.3).astype("float32"), 0.3, 16)


def augmented(**options: Any) -> Workload:
    """Two convolutions behind RandomFlip, RandomRotation and RandomZoom, at batch 64."""
    from keras import Input, layers

    inputs = Input((32, 32, 3))
    x = _chain(inputs, layers.RandomFlip("horizontal"), layers.RandomRotation(0.05), layers.RandomZoom(0.1))
    for filters in (32, 64):
        x = _chain(x, layers.Conv2D(filters, 3, activation="relu"), layers.MaxPooling2D())
    return Workload(_classifier(inputs, layers.Flatten()(x), 10, options), *_pictures(1600), 1.2, 64)


def dilated(**options: Any) -> Workload:
    """Six residual causal convolutions of 64 filters with LayerNormalization, over 256 steps."""
    from keras import Input, Model, layers

    inputs = Input((256, 8))
    x = layers.Conv1D(64, 1)(inputs)
    for rate in (1, 2, 4, 8, 16, 32):
        convolution = layers.Conv1D(64, 3, padding="causal", dilation_rate=rate)
        x = x + _chain(x, convolution, layers.LayerNormalization(), layers.ReLU())
    model = Model(inputs, layers.Dense(1)(x))
    model.compile("adam", "mse", **options)
    series = np.random.default_rng(0).normal(size=(640, 256, 8)).astype("float32")
    return Workload(model, series, series[..., :1] - series[..., 1:2], 1)


def bilstm(**options: Any) -> Workload:
    """Two bidirectional LSTM(64) over a masked embedding of 50,000 x 128, and 100 tokens."""
    from keras import Input, layers

    inputs = Input((100,), dtype="int32")
    x = layers.Embedding(50_000, 128, mask_zero=True)(inputs)
    for is_first in (True, False):
        x = layers.Bidirectional(layers.LSTM(64, return_sequences=is_first))(x)
    random = np.random.default_rng(0)
    tokens = random.integers(1, 50_000, (480, 100)) * (np.arange(100) < random.integers(20, 101, (480, 1)))
    labels = np.arange(480, dtype="int32") % 2
    return Workload(_classifier(inputs, x, 2, options), tokens.astype("int32"), labels, 0.4)


def gpt(**options: Any) -> Workload:
    """Four causal blocks of width 128 with dropout, over 128 tokens of 2,000, at batch 16."""
    from keras import Input, layers, ops

    class Positions(layers.Embedding):
        def call(self, x: Any) -> Any:
            return x + super().call(ops.arange(ops.shape(x)[1]))

        def compute_output_shape(self, shape: Any) -> Any:
            return shape

    inputs = Input((128,), dtype="int32")
    x = _chain(inputs, layers.Embedding(2000, 128), Positions(128, 128))
    for _ in range(4):
        normalised = layers.LayerNormalization()(x)
        attended = layers.MultiHeadAttention(4, 32, dropout=0.1)(normalised, normalised, use_causal_mask=True)
        x = x + layers.Dropout(0.1)(attended)
        wide = _chain(x, layers.LayerNormalization(), layers.Dense(512, "gelu"))
        x = x + _chain(wide, layers.Dense(128), layers.Dropout(0.1))
    text = (np.random.default_rng(0).integers(0, 2000, (160, 1)) + 7 * np.arange(129)).astype("int32") % 2000
    model = _classifier(inputs, layers.LayerNormalization()(x), 2000, options)
    return Workload(model, text[:, :-1], text[:, 1:], 7, 16)


def mixer(**options: Any) -> Workload:
    """An MLP-Mixer of four blocks, with 64 patches of width 128."""
    from keras import Input, layers

    inputs = Input((32, 32, 3))
    x = _chain(inputs, layers.Conv2D(128, 4, 4), layers.Reshape((64, 128)))
    for _ in range(4):
        across = layers.Permute((2, 1)), layers.Dense(128, "gelu"), layers.Dense(64), layers.Permute((2, 1))
        x = x + _chain(x, layers.LayerNormalization(), *across)
        x = x + _chain(x, layers.LayerNormalization(), layers.Dense(256, "gelu"), layers.Dense(128))
    x = _chain(x, layers.LayerNormalization(), layers.GlobalAveragePooling1D())
    return Workload(_classifier(inputs, x, 10, options), *_pictures(480), 1.7)


def clicks(**options: Any) -> Workload:
    """Twelve embeddings of width 16, from 100 to 100,000 rows, before an MLP, at batch 512."""
    from keras import Input, Model, layers

    sizes = np.geomspace(100, 100_000, 12).astype(int).tolist()
    ids = Input((12,), dtype="int32")
    x = layers.Concatenate()([layers.Embedding(size, 16)(ids[:, i]) for i, size in enumerate(sizes)])
    model = Model(
        ids, _chain(x, layers.Dense(256, "relu"), layers.Dense(128, "relu"), layers.Dense(1, "sigmoid"))
    )
    model.compile("adam", "binary_crossentropy", metrics=["auc"], **options)
    rows = np.random.default_rng(0).integers(0, sizes, (25600, 12)).astype("int32")
    return Workload(model, rows, (rows[:, :1] % 2).astype("float32"), 0.2, 512)


def graph(**options: Any) -> Workload:
    """Three rounds of take and segment_sum over 5,000 nodes of width 64 and 50,000 edges."""
    from keras import Input, layers, ops

    random, nodes = np.random.default_rng(0), 5000
    sources, targets = random.integers(0, nodes, (2, 50_000)).astype("int32")
    features = random.normal(size=(nodes, 32)).astype("float32")

    class Network(layers.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.first, self.rounds = layers.Dense(64, "relu"), [layers.Dense(64, "relu") for _ in range(3)]

        def call(self, chosen: Any) -> Any:
            states = self.first(ops.convert_to_tensor(features))
            for update in self.rounds:
                messages = ops.segment_sum(ops.take(states, sources, axis=0), targets, nodes) / 10
                states = update(ops.concatenate([states, messages], -1))
            return ops.take(states, chosen, axis=0)

    inputs = Input((), dtype="int32")
    model = _classifier(inputs, Network()(inputs), 4, options)
    return Workload(model, np.arange(nodes, dtype="int32"), features[:, :4].argmax(1).astype("int32"), 1, 200)


EVERYDAY = (batchnorm, vgg, unet, augmented, dilated, bilstm, gpt, mixer, clicks, graph)
