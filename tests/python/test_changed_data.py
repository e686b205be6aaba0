"""Each batch is used once, as it is when its step is due, and with all its digits."""

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers

import stoker as sk


def summing(dtype="float32", input_dtype=None):
    """Its loss is the mean of x, and it learns nothing."""
    x = keras.Input((2,), dtype=input_dtype or dtype)
    dense = layers.Dense(1, kernel_initializer="ones", dtype=dtype)
    model = keras.Model(x, dense(x))
    model.compile(keras.optimizers.SGD(0.0), lambda y, found: found[:, 0] / 2)
    return model


LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "float64": lambda x: x.astype("float64"),
    "objects": lambda x: x.astype(object),
    "a frame": pd.DataFrame,
    "lists": np.ndarray.tolist,
}


def fill(x, value):
    if isinstance(x, list):
        x[:] = [[value] * 2 for _ in x]
    else:
        (x.iloc if isinstance(x, pd.DataFrame) else x)[:] = value


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_data_changed_between_epochs_is_seen(layout):
    x, held_out = (layout(np.zeros((8, 2), "float32")) for _ in range(2))
    hook = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, logs: (fill(x, epoch), fill(held_out, 10 * epoch))
    )
    y = np.zeros(8)
    logs = summing().fit(x, y, 4, 3, 0, [hook], validation_data=(held_out, y)).history
    assert logs == {"loss": [0, 1, 2], "val_loss": [0, 10, 20]}


@pytest.mark.parametrize("layout", ["rows", "columns", "float64", "a frame"])
def test_numeric_arrays_changed_between_batches_are_seen(layout):
    x = LAYOUTS[layout](np.zeros((8, 2), "float32"))
    hook = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: fill(x, batch))
    assert summing().fit(x, np.zeros(8), 2, 1, 0, [hook]).history["loss"] == [1.5]


def test_windows_see_a_changed_frame():
    frame = pd.DataFrame({"a": np.zeros(9, "float32"), "b": np.zeros(9, "int32")})
    model = keras.Sequential([keras.Input((1, 2)), layers.Flatten(), summing()])
    model.compile(keras.optimizers.SGD(0.0), model.layers[1].loss)
    hook = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: fill(frame, epoch))
    windows = sk.data.Windows(frame, np.zeros(9), length=1, groups=np.arange(9) % 3)
    assert model.fit(windows, epochs=3, callbacks=[hook], verbose=0).history["loss"] == [0, 1, 2]


def counting(count):
    buffer = np.zeros((2, 2), "float32")  # reused, as loaders often do
    for number in range(count):
        buffer[:] = number
        yield buffer, np.zeros(2)


@pytest.fixture(params=["in turn", "reading ahead"])
def _both_ways(request, monkeypatch):
    seconds = 0 if request.param == "reading ahead" else 1e9
    monkeypatch.setattr("stoker._keras.feeding.streams._SHORTEST_OVERLAPPED_SECONDS", seconds)


@pytest.mark.usefixtures("_both_ways")
def test_a_generators_batches_are_used_once_and_in_order():
    model, training, validation = summing(), counting(100), counting(100)
    options = {"steps_per_epoch": 5, "validation_data": validation, "validation_steps": 3, "shuffle": False}
    assert model.fit(training, epochs=2, verbose=0, **options).history == {"loss": [2, 7], "val_loss": [1, 4]}
    assert model.fit(training, verbose=0, **options).history == {"loss": [12], "val_loss": [7]}
    assert model.predict(training, steps=2, verbose=0).ravel().tolist() == [30, 30, 32, 32]
    assert next(training)[0][0, 0] == 17


def test_a_generator_that_runs_out_ends_training():
    model = summing()
    with pytest.warns(UserWarning, match="ends after epoch 1 of 3"):
        assert model.fit(counting(3), epochs=3, shuffle=False, verbose=0).history == {"loss": [1]}
    with pytest.raises(ValueError, match="no batches"):
        model.evaluate(counting(0), verbose=0)


@pytest.mark.usefixtures("_both_ways")
def test_a_generator_that_uses_the_model_sees_every_step_so_far():
    model, seen = summing(), []

    def batches():
        for batch in counting(200):
            seen.append(int(model.optimizer.iterations.numpy()))
            yield batch

    model.fit(batches(), shuffle=False, verbose=0)
    assert seen == list(range(200))


class Numbered(keras.utils.PyDataset):
    epoch = 0

    def __len__(self):
        return 7

    def __getitem__(self, index):
        return np.full((1, 2), index + 100 * self.epoch, "float32"), np.zeros(1)

    def on_epoch_end(self):
        self.epoch += 1


@pytest.mark.parametrize("workers", [{"workers": 3}, {"workers": 2, "use_multiprocessing": True}])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_change_no_batch(workers):
    def losses(**options):
        keras.utils.set_random_seed(3)
        found = []
        hook = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: found.append(logs["loss"]))
        summing().fit(Numbered(**options), epochs=2, callbacks=[hook], verbose=0)
        return found

    assert losses(**workers) == losses()


ROUTES = {
    "model": lambda model, x: model(x),
    "one batch": lambda model, x: [model.predict_on_batch(x) for _ in range(2)][1],
    "arrays": lambda model, x: model.predict(x, 1, verbose=0),
    "lists": lambda model, x: model.predict(x.tolist(), verbose=0),
    "a frame": lambda model, x: model.predict(pd.DataFrame(x), verbose=0),
    "a generator": lambda model, x: model.predict(((x,) for _ in range(1)), verbose=0),
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_float64_and_large_integers_keep_their_digits(route):
    x = np.array([[1 + 2**-40, -1], [1e9 + 0.5, -1e9]])
    assert np.ravel(route(summing("float64"), x)).tolist() == [2**-40, 0.5]
    ids = keras.Input((2,), dtype="int64")
    large = np.array([[2**53 + 1, 2**31], [2**24 + 1, 0]])
    np.testing.assert_array_equal(route(keras.Model(ids, ids + 0), large), large)


def test_float64_targets_keep_their_digits():
    model = summing("float64")
    model.compile("sgd", "mae")
    x, y = np.full((2, 2), 0.5), np.full((2, 1), 1 + 2**-40)
    assert [model.test_on_batch(x, y), model.test_on_batch(x, y), model.evaluate(x, y, verbose=0)] == [
        2**-40
    ] * 3


def test_masked_entries_are_refused_by_every_route():
    model, x = summing(), np.ma.masked_greater(np.float32([[1, 9], [2, 3]]), 5)
    model.predict_on_batch(x.data)
    for name in ("model", "one batch", "arrays", "a generator"):
        with pytest.raises(ValueError, match="filled"):
            ROUTES[name](model, x)
    assert model.predict(np.ma.array(x.data), verbose=0).tolist() == [[10], [5]]
