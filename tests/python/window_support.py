"""Checks of sk.data.Windows that hold on any device."""

import keras
import numpy as np
from keras import layers
from support import assert_same_weights

import stoker as sk

DAY = np.repeat([0, 1, 2, 3], [40, 30, 25, 33])
X = np.random.default_rng(0).normal(size=(len(DAY), 3)).astype("float32")
Y = (X[:, :2] > 0).astype("int8")


def recurrent(lanes=None, **options):
    keras.utils.set_random_seed(1)
    lstm = layers.LSTM(5, stateful=lanes is not None, **options)
    model = keras.Sequential([keras.Input((None, 3), lanes), lstm, layers.Dense(2, "sigmoid")])
    model.compile("adam", "binary_crossentropy")
    return model


def check_fit_on_windows(options, monkeypatch):
    native, stepped = (recurrent(return_sequences=options.get("target") == "sequence") for _ in range(2))
    windows, twin = (sk.data.Windows(X, Y, length=4, groups=DAY, batch_size=7, **options) for _ in range(2))
    for _ in range(2):
        for batch in twin:
            stepped.train_on_batch(*batch)
        twin.on_epoch_end()
    monkeypatch.setattr(sk.data.Windows, "__getitem__", None)
    native.fit(windows, epochs=2, shuffle=False, verbose=0)
    assert_same_weights(native, stepped)


def check_stateful_lanes():
    stateful, whole = recurrent(lanes=3, return_sequences=True), recurrent(return_sequences=True)
    windows = sk.data.Windows(X, length=5, groups=DAY, batch_size=3, stateful=True)
    expected = np.concatenate([whole.predict_on_batch(X[None, day == DAY])[0] for day in range(4)])
    used = windows.rows >= 0
    assert (len(windows), used.sum()) == (5 + 6, 8 + 6 + 5 + 6)
    for _ in range(2):
        found = stateful.predict(windows, verbose=0)[used]
        np.testing.assert_allclose(found, expected[windows.rows[used, None] + np.arange(-4, 1)], atol=1e-6)
