"""A run with every kind of state that a checkpoint must hold."""

import keras
import numpy as np
import pytest
from keras import layers
from support import assert_same_weights, labelled_rows

import stoker as sk

X, Y = labelled_rows(100)


def network(seed=1, optimizer="adam", **options):
    keras.utils.set_random_seed(seed)
    hidden = [layers.Dense(16, "relu"), layers.BatchNormalization(), layers.Dropout(0.3)]
    model = keras.Sequential([keras.Input((6,)), *hidden, layers.Dense(3, "softmax")])
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def usual_callbacks(folder):
    return [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
        keras.callbacks.ReduceLROnPlateau(patience=1, min_delta=0.2, cooldown=1, factor=0.5),
        keras.callbacks.EarlyStopping(patience=50, min_delta=0.1, restore_best_weights=True),
        keras.callbacks.CSVLogger(f"{folder}.csv"),
    ]


class CrashError(Exception):
    pass


class Crash(keras.callbacks.Callback):
    def __init__(self, steps):
        self.steps = steps

    def on_train_batch_end(self, batch, logs=None):
        self.steps -= 1
        if self.steps == 0:
            raise CrashError


def check_resumes(folder, make, crashes=(5, 6, 4), every=2, **options):
    """`make()` gives a model and its data, as a new process would."""

    def fit(name, *more):
        model, data = make()
        callbacks = [*usual_callbacks(folder / name), *more]
        try:
            return model, model.fit(*data, callbacks=callbacks, **{"epochs": 5, "verbose": 0, **options})
        finally:
            callbacks[3].csv_file.close()

    whole, expected = fit("whole")
    for steps in crashes:
        with pytest.raises(CrashError):
            fit("cut", sk.callbacks.Checkpoint(folder / "cut", every), Crash(steps))
    resumed, history = fit("cut", sk.callbacks.Checkpoint(folder / "cut", every))
    assert_same_weights(resumed, whole)
    np.testing.assert_equal((history.epoch, history.history), (expected.epoch, expected.history))
    assert (folder / "cut.csv").read_bytes() == (folder / "whole.csv").read_bytes()
    return resumed, whole


def check_nan_guard():
    x, y = labelled_rows(3000)
    x[2345, 2] = np.nan
    guarded, guard = network(), sk.callbacks.NaNGuard()
    with pytest.warns(RuntimeWarning, match=r"step 74 of epoch 1, the data .* in row 2345 of the data"):
        guarded.fit(x, y, epochs=3, shuffle=False, callbacks=[guard], verbose=0)
    assert guard.failure.rows == list(range(73 * 32, 74 * 32))
    assert guard.failure.layer == guarded.layers[0].path
    expected = network()
    expected.fit(x[: 73 * 32], y[: 73 * 32], shuffle=False, verbose=0)
    assert_same_weights(guarded, expected)
