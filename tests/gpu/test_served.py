"""A file that was exported on the CPU, on other devices."""

import keras
import numpy as np
from keras import layers

import stoker as sk


def test_a_file_gives_the_bits_of_the_device_that_loads_it(device, tmp_path):
    def make():
        keras.utils.set_random_seed(0)
        stack = [layers.Conv1D(8, 3), layers.BatchNormalization(), layers.Dropout(0.2), layers.LSTM(4)]
        model = keras.Sequential([keras.Input((None, 3)), *stack])
        model.compile("adam", "mse")
        return model

    x, y = np.random.default_rng(0).normal(size=(5, 9, 3)), np.ones((5, 4))
    with sk.device("cpu"):
        make().export(tmp_path / "m.stoker", training=True)
        loaded = sk.load(tmp_path / "m.stoker", device)
    model = make()
    for _ in range(2):
        assert loaded.train_on_batch(x, y)["loss"] == model.train_on_batch(x, y)
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x, verbose=0))
    loaded.save(tmp_path / "m.stoker")
    np.testing.assert_equal(sk.load(tmp_path / "m.stoker", "cpu").get_weights(), model.get_weights())
