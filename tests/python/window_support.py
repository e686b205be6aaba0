"""Checks of sk.data.Windows that hold on any device."""

import keras
import numpy as np
import pytest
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


def shops(days=40):
    """Three shops' sales, shuffled, with a day left out and a value that is missing."""
    random = np.random.default_rng(0)
    columns = {
        "shop": np.repeat([2, 0, 1], days),
        "day": np.tile(np.datetime64("2025-01-01", "us") + np.arange(days).astype("m8[D]"), 3),
        "sold": random.normal(size=3 * days),
        "price": random.normal(size=3 * days),
        "offer": random.integers(2, size=3 * days).astype(bool),
        "weight": random.uniform(size=3 * days),
    }
    columns["sold"][days + 9] = np.nan
    kept = random.permutation(np.delete(np.arange(3 * days), 15))
    return {name: values[kept] for name, values in columns.items()}


def sales_windows(table, past=None, **options):
    """`table` has the columns of `shops`, and `past` has its sold and price side by side."""
    x = {
        "past": np.c_[table["sold"], table["price"]] if past is None else past,
        "ahead": sk.data.Future(table["offer"]),
        "shop": sk.data.Static(table["shop"]),
    }
    options = {"length": 4, "horizon": 1, "target_steps": 3, "batch_size": 4, "max_gap": "1D", **options}
    with pytest.warns(UserWarning, match="windows are skipped"):
        return sk.data.Windows(
            x, table["sold"], groups=table["shop"], times=table["day"], missing="skip", **options
        )


def forecaster(lanes=None, shape=(3, 1)):
    keras.utils.set_random_seed(1)
    inputs = {
        "past": keras.Input((4, 2), lanes, name="past"),
        "ahead": keras.Input((3,), lanes, name="ahead"),
        "shop": keras.Input((), lanes, "int64", name="shop"),
    }
    history = layers.GRU(3, stateful=lanes is not None)(inputs["past"])
    joined = layers.concatenate([history, inputs["ahead"], layers.Embedding(3, 2)(inputs["shop"])])
    model = keras.Model(inputs, layers.Reshape(shape)(layers.Dense(3)(joined)))
    model.compile("adam", "mse")
    return model


def check_forecasting(monkeypatch):
    """Weights go to each target's own row, though the model has no axis after that of time."""
    table = shops()
    native, stepped = forecaster(shape=(3,)), forecaster()
    windows, twin = (
        sales_windows(table, sample_weight=table["weight"], shuffle=True, seed=2) for _ in range(2)
    )
    for x, y, weights in twin:
        stepped.train_on_batch(x, y[..., None], weights)
        assert weights.shape == y.shape
    monkeypatch.setattr(sk.data.Windows, "__getitem__", None)
    native.fit(windows, verbose=0)
    for ours, theirs in zip(native.get_weights(), stepped.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def check_stateful_forecasting():
    """The loss is the weighted mean over real windows, each from the state that its chain has left."""
    table = shops()
    windows = sales_windows(table, sample_weight=table["weight"], stateful=True)
    model, used = forecaster(4), windows.rows >= 0
    assert not used.all()
    found = model.predict(windows, verbose=0)
    y, weights = (np.concatenate([batch[i] for batch in windows]) for i in (1, 2))
    expected = np.mean((weights * (found[..., 0] - y) ** 2)[used])
    np.testing.assert_allclose(model.evaluate(windows, verbose=0), expected, rtol=1e-5)
    assert not weights[~used].any()
