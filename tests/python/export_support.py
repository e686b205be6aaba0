"""Models to export, and data for them."""

import keras
import numpy as np
from keras import layers, ops


def chain(shape, *stack, dtype="float32"):
    return keras.Sequential([keras.Input(shape, dtype=dtype, name="x"), *stack])


def unsettled(model):
    """With no bias at 0 and no variance at 1, which would hide a fault."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if "float" in weight.dtype:
            weight.assign(weight.numpy() + rng.uniform(0, 0.1, weight.shape).astype(weight.dtype))
    return model


def data_for(model, batch, *lengths):
    """`lengths` go to each input's free axes in turn."""
    rng = np.random.default_rng(batch)

    def make(tensor):
        sizes = iter(lengths)
        shape = [batch, *(next(sizes) if n is None else n for n in tensor.shape[1:])]
        return (rng.normal(size=shape) if "float" in tensor.dtype else rng.integers(0, 9, shape)).astype(
            tensor.dtype
        )

    inputs = keras.tree.map_structure(make, getattr(model, "_functional", model)._inputs_struct)
    return inputs[0] if isinstance(inputs, list) and len(inputs) == 1 else inputs


class Positions(layers.Layer):
    def build(self, shape):
        self.table = layers.Embedding(40, shape[-1])
        self.table.build()

    def call(self, x):
        length = ops.shape(x)[1]
        return x / ops.sqrt(ops.cast(length, "float32")) + self.table(ops.arange(length))

    def compute_output_shape(self, shape):
        return shape


class Flow(layers.Layer):
    def call(self, x):
        x = ops.cond(ops.sum(x) > 0, lambda: x @ ops.transpose(x) @ x, lambda: -x)
        _, x = ops.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, ops.tanh(y) + ops.mean(y)), (0, x))
        return ops.scan(lambda total, row: (total + row, total * row), ops.zeros(x.shape[1:]), x)[1]

    def compute_output_shape(self, shape):
        return shape


def transformer():
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    x = Positions()(layers.Embedding(9, 16)(tokens))
    x = layers.LayerNormalization()(
        x + layers.MultiHeadAttention(2, 8, dropout=0.1)(x, x, use_causal_mask=True)
    )
    return keras.Model(tokens, layers.Dense(9, "softmax", name="next")(x))


def unet():
    image = keras.Input((None, None, 2), name="image")
    a = layers.Conv2D(16, 3, padding="same", activation="relu")(image)
    b = layers.GroupNormalization(4)(layers.Conv2D(16, 3, padding="same")(layers.MaxPooling2D()(a)))
    c = layers.UpSampling2D(interpolation="bilinear")(layers.AveragePooling2D(2)(b))
    up = layers.Conv2DTranspose(4, 3, 2, "same")(layers.Concatenate()([b, c]))
    return keras.Model(image, layers.Conv2D(1, 1)(layers.Concatenate()([a, up])))


def two_towers():
    inputs = {"ids": keras.Input((None,), dtype="int64", name="ids"), "age": keras.Input((1,), name="age")}
    words = layers.Embedding(9, 8, mask_zero=True)(inputs["ids"])
    age = layers.Normalization(mean=0.5, variance=2.0)(inputs["age"])
    both = layers.Concatenate()([layers.GlobalAveragePooling1D()(words), age])
    return keras.Model(inputs, {"score": layers.Dense(1)(both), "kind": layers.Dense(3, "softmax")(both)})


# For each model, sizes to try: the batch, and then its other free axes.
MODELS = {
    "mlp": (
        lambda: chain(
            (300,), layers.Dense(520), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(3)
        ),
        [(1,), (19,), (77,)],
    ),
    "strided": (
        lambda: chain(
            (None, None, 3),
            layers.Conv2D(16, 3, 2, "same"),
            layers.BatchNormalization(),
            layers.Conv2D(16, 3, activation="relu"),
            layers.MaxPooling2D(3, 2, "same"),
            layers.DepthwiseConv2D(5, 3, "same"),
            layers.AveragePooling2D(2, padding="same"),
            layers.GlobalAveragePooling2D(),
        ),
        [(1, 5, 6), (5, 41, 30), (2, 58, 111)],
    ),
    "unet": (unet, [(1, 4, 4), (5, 20, 44)]),
    "recurrent": (
        lambda: chain(
            (None,),
            layers.Embedding(9, 8, mask_zero=True),
            layers.Bidirectional(layers.LSTM(8, return_sequences=True)),
            layers.GRU(8),
            dtype="int32",
        ),
        [(1, 1), (5, 13), (35, 2)],
    ),
    "transformer": (transformer, [(1, 1), (5, 11), (2, 40)]),
    "two_towers": (two_towers, [(1, 3), (9, 26)]),
    "adaptive": (lambda: chain((None, 4), layers.AdaptiveAveragePooling1D(3)), [(1, 3), (2, 10), (2, 60)]),
    "rolled": (
        lambda: chain((None, 2), layers.Lambda(lambda x: ops.roll(x, -3, 1))),
        [(1, 1), (2, 2), (2, 50)],
    ),
    "squeezed": (lambda: chain((1,), layers.Lambda(ops.squeeze, ())), [(1,), (3,)]),
    "flow": (lambda: chain((4,), Flow()), [(1,), (5,), (11,)]),
    "slices": (
        lambda: chain((None, 2), layers.Lambda(lambda x: ops.mean(x[:, -50:][:, ::3], 1) * x[:, -1], (2,))),
        [(1, 1), (5, 49), (5, 51), (2, 600)],
    ),
}
