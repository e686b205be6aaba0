import keras
import numpy as np
import pytest
from keras import layers

KERAS = tuple(int(part) for part in keras.__version__.split(".")[:2])


def since_keras(*version):
    """CI runs the whole suite on the newest Keras, so this skips only in the slices on older ones."""
    return pytest.mark.skipif(version > KERAS, reason=f"Keras {keras.__version__} does not have it")


def classifier(optimizer="adam", inputs=(6,), **options):
    """The same weights and shuffling at every call."""
    keras.utils.set_random_seed(1)
    model = keras.Sequential(
        [keras.Input(inputs), layers.Flatten(), layers.Dense(16, "relu"), layers.Dense(3, "softmax")]
    )
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def labelled_rows(rows=100, width=6):
    """Small whole numbers, which every dtype holds exactly."""
    x = np.random.default_rng(2).integers(0, 5, (rows, width)).astype("float32")
    return x, x[:, :3].argmax(1).astype("int32")


def assert_same_weights(a, b):
    for ours, theirs in zip(
        a.weights + a.optimizer.variables, b.weights + b.optimizer.variables, strict=True
    ):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), err_msg=ours.path)


class Noise(layers.Layer):
    """With no `seeds`, it draws from Keras' global generator, which the model does not hold."""

    def __init__(self, seeds=None):
        super().__init__()
        self.draw = lambda shape: keras.random.normal(shape, seed=seeds)

    def call(self, x):
        return x + self.draw(x.shape)

    def compute_output_shape(self, shape):
        return shape


def classifier_after(make_layer, seed=1, **options):
    keras.utils.set_random_seed(seed)
    model = keras.Sequential([keras.Input((6,)), make_layer(), layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", **options)
    return model
