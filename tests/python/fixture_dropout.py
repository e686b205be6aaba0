"""Dropout with the draws that made the stored fixtures, so that their runs can go on alike."""

from unittest import mock

import keras


def _call(self, inputs, training=False):
    if not training:
        return inputs
    draws = keras.random.uniform(inputs.shape, seed=self.seed_generator)
    return keras.ops.where(draws < 1 - self.rate, inputs / (1 - self.rate), 0)


def dropout_of_the_fixtures():
    return mock.patch.object(keras.layers.Dropout, "call", _call)
