"""A large step runs a few rows at a time. It gives what eager steps do, with the same bits on any threads."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import stoker as sk

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal(size=(32, 32, 32, 4)).astype("float32")
TOKENS = (RANDOM.integers(1, 50, (32, 64)) * (np.arange(64) < RANDOM.integers(9, 65, (32, 1)))).astype(
    "int32"
)


def convolved(x, filters=16):
    return layers.Conv2D(filters, 3, padding="same")(x)


def batch_statistics(x):
    for _ in range(3):
        x = layers.Activation("tanh")(layers.BatchNormalization()(convolved(x)))
    return x


def groups_and_dropout(x):
    for _ in range(3):
        x = layers.Dropout(0.2)(layers.GroupNormalization(4)(convolved(x)))
    return x


def wide_head(x):
    x = layers.AveragePooling2D(4)(convolved(ops.tanh(convolved(x, 32))))
    return layers.Reshape((8, 8, 8))(layers.Dense(512)(layers.Flatten()(x)))


def two_batches_and_mixed_rows(x):
    both = convolved(ops.concatenate([x, -x]))
    x = layers.Lambda(lambda both: both[:32] * ops.roll(both[32:], 1, 0), output_shape=(32, 32, 16))(both)
    return convolved(x - ops.max(x, 0))


def augmented(x):
    return convolved(ops.tanh(convolved(layers.RandomRotation(0.2)(layers.RandomFlip()(x)), 32)))


def masked_text(tokens):
    x = layers.Embedding(50, 64, mask_zero=True)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(
            layers.Add()([x, layers.MultiHeadAttention(2, 32, dropout=0.1)(x, x)])
        )
        x = layers.Dense(64)(layers.Dense(256, "gelu")(x))
    return x


def trained(network, **options):
    keras.utils.set_random_seed(0)
    x = TOKENS if network is masked_text else IMAGES
    inputs = keras.Input(x.shape[1:], dtype=x.dtype)
    model = keras.Model(inputs, layers.Dense(1)(network(inputs)))
    model.compile(keras.optimizers.SGD(0.01), "mse", metrics=["mae"], **options)
    y = np.random.default_rng(1).normal(size=(32, *model.output.shape[1:])).astype("float32")
    history = model.fit(
        x, y, sample_weight=np.linspace(0, 1, y.size).reshape(y.shape[:-1]), epochs=2, verbose=0
    )
    return model, [*history.history.values(), *model.get_weights(), model.predict_on_batch(x)]


@pytest.mark.parametrize(
    "network",
    [batch_statistics, groups_and_dropout, wide_head, two_batches_and_mixed_rows, augmented, masked_text],
)
def test_blocks_train_as_the_whole_batch_does(network):
    runs = [sk.configure(threads=count) or trained(network) for count in (40, 3, 1)]
    assert "blocks of rows" in runs[0][0].train_function.in_loop.latest.describe()
    for _, others in runs[1:]:
        np.testing.assert_equal(others, runs[0][1])
    for found, expected in zip(runs[0][1], trained(network, run_eagerly=True)[1], strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-5)


def test_a_bad_label_still_stops_the_step_before_any_update():
    inputs = keras.Input((32, 32, 4))
    model = keras.Model(inputs, layers.Dense(3)(layers.GlobalAveragePooling2D()(groups_and_dropout(inputs))))
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True))
    before = model.get_weights()
    with pytest.raises(sk.OutOfRangeError, match="in row 30 is"):
        model.fit(IMAGES, np.arange(32) // 10, verbose=0, shuffle=False)
    np.testing.assert_equal(model.get_weights(), before)
