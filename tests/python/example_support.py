"""The examples, as modules."""

import importlib
import sys
from pathlib import Path

import keras
import numpy as np

FOLDER = Path(__file__).resolve().parents[2] / "examples"


def example(name):
    sys.path.insert(0, str(FOLDER))
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(str(FOLDER))


def check_own_kernels():
    own = example("own_kernels")
    x = np.random.default_rng(0).normal(size=(8 * 40, 4)).astype("float32")

    class Plain(keras.optimizers.Optimizer):
        def update_step(self, gradient, variable, learning_rate):
            self.assign_sub(variable, learning_rate * keras.ops.sign(gradient))

    def trained(activation, optimizer):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.layers.Dense(70, activation), keras.layers.Dense(1)])
        model.compile(optimizer(0.002), "mse")
        model.fit(x, x[:, 0] * x[:, 1], batch_size=8, verbose=0)
        return model

    model, expected = (
        trained(own.squared_relu, own.SignDescent),
        trained(lambda x: keras.ops.square(keras.ops.relu(x)), Plain),
    )
    for ours, theirs in zip(model.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    return model
