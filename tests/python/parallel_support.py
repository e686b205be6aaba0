"""Models to train on several replicas, and the comparison with one device."""

import warnings

import keras
import numpy as np
from keras import layers, ops

import stoker as sk


def data_parallel(devices):
    return keras.distribution.DataParallel(devices=devices).scope()


class PeepingCell(layers.Layer):
    state_size = 4

    def build(self, shape):
        self.kernel = self.add_weight((shape[-1] + 4, 8))

    def call(self, x, states):
        sums = ops.concatenate([x, states[0]], 1) @ self.kernel
        state = ops.tanh(sums[:, :4]) * ops.sigmoid(sums[:, 4:])
        return state, [state]


def across_rows(x):
    """Every way in which rows can meet."""
    both = ops.concatenate([x, ops.square(x)])
    extremes = ops.max(x, 0) - ops.min(x, 0) + ops.prod(1 + x / 8, 0)
    return (
        both[len(x) :]
        + ops.cumsum(x, 0) / 8
        + ops.flip(x, 0)
        + extremes
        + ops.tanh(x @ ops.transpose(x)) @ x / 8
    )


def attending():
    tokens = keras.Input((5,), dtype="int32")
    x = layers.Embedding(9, 8, mask_zero=True)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    return keras.Model(
        tokens, layers.GlobalAveragePooling1D()(x + layers.MultiHeadAttention(2, 4, dropout=0.2)(x, x))
    )


# The shape of a row, and the layers before the classifier.
BODIES = {
    "normalised": (
        (6,),
        lambda: [layers.Dense(8, use_bias=False), layers.BatchNormalization(), layers.Dropout(0.3)],
    ),
    "convolutions": (
        (8, 8, 2),
        lambda: [
            layers.RandomFlip(),
            layers.Conv2D(4, 3, padding="same", use_bias=False),
            layers.BatchNormalization(),
            layers.MaxPooling2D(),
            layers.DepthwiseConv2D(2, activation="tanh"),
            layers.Conv2DTranspose(2, 2, 2),
            layers.AveragePooling2D(3, 2),
            layers.Flatten(),
        ],
    ),
    "recurrent": (
        (5, 3),
        lambda: [
            layers.Masking(),
            layers.Bidirectional(layers.LSTM(4, return_sequences=True, recurrent_dropout=0.2)),
            layers.GRU(4, dropout=0.2),
        ],
    ),
    "custom cell": ((5, 3), lambda: [layers.RNN(PeepingCell())]),
    "attention": ((5,), lambda: [attending()]),
    "large embedding": ((5,), lambda: [layers.Embedding(500, 3), layers.Flatten()]),
    "rows meet": ((6,), lambda: [layers.Dense(4, "tanh"), layers.Lambda(across_rows, output_shape=(4,))]),
}


def make_case(name, rows):
    keras.utils.set_random_seed(3)
    shape, body = BODIES[name]
    random = np.random.default_rng(0)
    x = random.integers(0, 9, (rows, 5)) if shape == (5,) else random.normal(size=(rows, *shape))
    model = keras.Sequential(
        [keras.Input(shape, dtype="int32" if shape == (5,) else None), *body(), layers.Dense(3, "softmax")]
    )
    optimizer = keras.optimizers.SGD(0.1, momentum=0.9, global_clipnorm=1)
    model.compile(
        optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], weighted_metrics=["accuracy"]
    )
    return model, x, random.integers(0, 3, rows), random.uniform(0.5, 2, rows)


def outcome(name, rows, batch_size=8):
    """All that a user can see of a short training."""
    model, x, y, weights = make_case(name, rows)
    history = model.fit(x, y, batch_size, 2, sample_weight=weights, validation_data=(x, y), verbose=0).history
    single = model.train_on_batch(x[:batch_size], y[:batch_size])
    return [*history.values(), single, model.predict(x, batch_size, verbose=0), *model.get_weights()]


def assert_agree(found, expected):
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=f"result {number}")


def check_against_one_device(name, rows, devices):
    with sk.device("cpu"):
        expected = outcome(name, rows)
    with data_parallel(devices), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the extra devices make")
        warnings.filterwarnings("ignore", "this step has control flow")
        assert_agree(outcome(name, rows), expected)
