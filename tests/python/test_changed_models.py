"""A compiled step follows what the user changes between calls, as an eager one does."""

import collections
import concurrent.futures
import contextvars
import dataclasses
import itertools
import os
import threading

import keras
import numpy as np
import pandas
import pytest
from keras import layers, ops
from support import assert_same_weights

import stoker as sk

X = np.random.default_rng(0).normal(size=(12, 4)).astype("float32")
Y = X[:, :2].copy()
GAIN = 1.0


class Scaled(layers.Layer):
    offset = 0.0

    def __init__(self):
        super().__init__()
        self.factor, self.terms, self._hidden, self.table = 1.0, [0.0], {"a": 0.0}, np.zeros(4, "float32")

    def call(self, x):
        extra = sum(self.terms) + self._hidden["a"] + self.offset + self.table
        return x * self.factor * GAIN + extra


def make(**options):
    keras.utils.set_random_seed(1)
    parts = [
        Scaled(),
        layers.Dense(5, "tanh", kernel_regularizer="l2"),
        layers.Dropout(0.25),
        layers.Dense(2),
    ]
    model = keras.Sequential([keras.Input((4,)), *parts])
    model.compile(keras.optimizers.SGD(0.1, 0.5), keras.losses.Huber(), **options)
    return model


CHANGES = {
    "an attribute": lambda m, patch: setattr(m.layers[0], "factor", 2.0),
    "a list": lambda m, patch: m.layers[0].terms.append(0.5),
    "a private dict": lambda m, patch: m.layers[0]._hidden.update({"a": 0.5}),
    "an array in place": lambda m, patch: m.layers[0].table.fill(0.5),
    "a class attribute": lambda m, patch: patch.setattr(Scaled, "offset", 0.5),
    "a global": lambda m, patch: patch.setitem(globals(), "GAIN", 3.0),
    "a method": lambda m, patch: setattr(m.layers[0], "call", lambda x: -x),
    "an activation": lambda m, patch: setattr(m.layers[1], "activation", ops.relu),
    "a dropout rate": lambda m, patch: setattr(m.layers[2], "rate", 0.5),
    "a frozen layer": lambda m, patch: setattr(m.layers[1], "trainable", False),
    "a frozen variable": lambda m, patch: setattr(m.layers[1].bias, "trainable", False),
    "a regularizer": lambda m, patch: setattr(m.layers[1].kernel_regularizer, "l2", 0.5),
    "a constraint": lambda m, patch: setattr(m.layers[1].kernel, "constraint", keras.constraints.NonNeg()),
    "momentum": lambda m, patch: setattr(m.optimizer, "momentum", 0.9),
    "clipping": lambda m, patch: setattr(m.optimizer, "clipnorm", 0.01),
    "a schedule": lambda m, patch: setattr(m.optimizer, "learning_rate", lambda: 0.01),
    "the loss": lambda m, patch: m.loss._fn_kwargs.update(delta=0.1) or setattr(m.loss, "reduction", "sum"),
}


def in_calls(model, change):
    model.train_on_batch(X, Y)
    change()
    model.train_on_batch(X, Y)


def in_fits(model, change):
    model.fit(X, Y, verbose=0)
    change()
    model.fit(X, Y, verbose=0)


def after_an_epoch(model, change):
    hook = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: epoch or change())
    model.fit(X, Y, epochs=2, callbacks=[hook], verbose=0)


def after_a_batch(model, change):
    hook = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: batch or change())
    model.fit(X, Y, batch_size=4, callbacks=[hook], verbose=0)


def in_a_generator(model, change):
    def batches():
        yield X, Y
        change()
        yield X, Y

    model.fit(batches(), shuffle=False, verbose=0)


def trained(route, change, **options):
    with pytest.MonkeyPatch.context() as patch:
        route(model := make(**options), lambda: change(model, patch))
    return model


def assert_trains_as_eagerly(route, change):
    compiled, eager = trained(route, change), trained(route, change, run_eagerly=True)
    unchanged = trained(route, lambda model, patch: None)
    for ours, expected in zip(compiled.get_weights(), eager.get_weights(), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-6)
    assert not all(map(np.allclose, compiled.get_weights(), unchanged.get_weights()))


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_between_calls_takes_effect(change):
    assert_trains_as_eagerly(in_calls, change)


@pytest.mark.parametrize("route", [in_fits, after_an_epoch, after_a_batch, in_a_generator])
@pytest.mark.parametrize("name", ["an attribute", "a global", "a frozen layer"])
def test_so_does_one_during_fit(route, name):
    assert_trains_as_eagerly(route, CHANGES[name])


def test_predictions_follow_a_change():
    model = make()
    routes = (model.predict_on_batch, lambda x: model.predict(x, 5, verbose=0), sk.compile(model))
    for factor in (1.0, 2.0):
        model.layers[0].factor = factor
        for route in routes:
            np.testing.assert_allclose(route(X), model(X), atol=1e-6)


def test_what_the_step_does_not_read_compiles_nothing(monkeypatch):
    class Own(keras.Sequential):
        def train_step(self, data):
            traces.append(1)
            return {"loss": super().train_step(data)["loss"]}

    traces = []
    model = Own([keras.Input((4,)), layers.BatchNormalization(), layers.Dense(2)])
    model.compile("adam", "mse")
    for turn in range(4):
        monkeypatch.setitem(globals(), "loss", model.train_on_batch(X, Y))
        model.best_so_far = turn
        model.optimizer.learning_rate = 0.1 / (1 + turn)
        model(X, training=True), model.predict(X, verbose=0), model.evaluate(X, Y, verbose=0)
        model.set_weights(model.get_weights())
        model.trainable = False  # as a GAN's loop does to its discriminator
        model.trainable = True
    assert len(traces) == 1


def test_a_step_that_is_compiled_again_and_again_says_so():
    gain = 0.0
    scale = sk.compile(lambda x: x * gain)
    for gain in range(64):
        assert scale(sk.ones(())).item() == gain
    gain = -1
    with pytest.warns(sk.PerformanceWarning, match="'gain'.*keras.Variable"):
        scale(sk.ones(()))


class Keeping(layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function, self.calls, self.previous, self.is_new = function, 0, None, True
        self.counts, self.table, self.seen, self.ticks = {"n": 0}, np.zeros(4), [], itertools.count()

    def call(self, x):
        return self.function(self, x)

    def compute_output_shape(self, shape):
        return shape


def calls(self, x):
    self.calls += 1
    return x if self.calls % 2 else -x


def previous(self, x):
    y = x if self.previous is None else x + self.previous
    self.previous = ops.mean(x)
    return y


def counts(self, x):
    self.counts["n"] += 1
    return x / self.counts["n"]


def table(self, x):
    self.table[0] += 0.5
    return x + self.table


def seen(self, x):
    self.seen.append(1)
    return x / len(self.seen)


def iterator(self, x):
    return x + next(self.ticks)


def is_new(self, x):
    if self.is_new:
        self.is_new = False
        return x * 0
    return x


def keeping(function, **options):
    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input((4,)), Keeping(function), layers.Dense(2)])
    model.compile("sgd", "mse", **options)
    return model


@pytest.mark.parametrize("function", [calls, previous, counts, table, seen, iterator, is_new])
def test_a_step_that_keeps_state_in_python_runs_eagerly(function):
    model, eager = keeping(function), keeping(function, run_eagerly=True)
    with pytest.warns(sk.PerformanceWarning, match=f"{function.__name__}.*keras.Variable"):
        model.fit(X, Y, batch_size=3, epochs=3, verbose=0)
    eager.fit(X, Y, batch_size=3, epochs=3, verbose=0)
    assert_same_weights(model, eager)
    assert model.train_function.in_loop.is_eager == (function is not is_new)
    np.testing.assert_allclose(model.predict(X, 3, verbose=0), eager.predict(X, 3, verbose=0), atol=1e-5)


def test_a_compiled_function_may_set_a_flag_but_not_count():
    flagging, counting = (sk.compile(Keeping(function)) for function in (is_new, calls))
    np.testing.assert_array_equal([flagging(X) for _ in range(3)], [X * 0, X, X])
    np.testing.assert_array_equal(counting(X), X)
    for _ in range(2):
        with pytest.raises(sk.TraceError, match=r"'calls'.*keras\.Variable"):
            counting(X)


def test_an_iterator_that_the_step_makes_is_no_state():
    def weighted(x):
        weights = iter([1, 2])
        return [x * next(weights) for _ in range(2)][1]

    assert sk.compile(weighted)(sk.ones(())).item() == 2


def test_a_tensor_that_a_layer_puts_aside_compiles_nothing():
    def put_aside(self, x):
        traces.append(x.is_traced)
        self.previous = x
        return x + self.previous

    traces = []
    model = keeping(put_aside)
    model.train_on_batch(X, Y)
    traces.clear()
    for _ in range(3):
        model(X), model.train_on_batch(X, Y)
    assert traces == [False] * 3


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float = 1.0


class Plain:
    def __init__(self):
        self.hidden_gain = 1.0


def setting(holder, read, write):
    return lambda x: x * read(holder), lambda: write(holder)


def by_item(holder, key):
    return setting(holder, lambda h: h[key], lambda h: h.__setitem__(key, 2.0))


def by_attribute(holder):
    holder.gain = 1.0
    return setting(holder, lambda h: h.gain, lambda h: setattr(h, "gain", 2.0))


SETTINGS = {
    "slots": lambda: by_attribute(Slotted()),
    "a function's attribute": lambda: by_attribute(lambda: None),
    "a thread's attribute": lambda: by_attribute(threading.local()),
    "vars": lambda: setting(
        Plain(), lambda h: sum(vars(h).values()), lambda h: h.__dict__.update(hidden_gain=2)
    ),
    "a deque": lambda: by_item(collections.deque([1.0]), 0),
    "a UserDict": lambda: by_item(collections.UserDict(a=1.0), "a"),
    "a ChainMap": lambda: by_item(collections.ChainMap({}, {"a": 1.0}), "a"),
    "a Series": lambda: by_item(pandas.Series({"a": 1.0}), "a"),
    "a set": lambda: setting({1.0}, max, lambda h: h.symmetric_difference_update({1.0, 2.0})),
    "a ContextVar": lambda: setting(contextvars.ContextVar("a"), lambda h: h.get(1.0), lambda h: h.set(2.0)),
    "the environment": lambda: setting(
        None, lambda _: float(os.getenv("TEST_GAIN", "1")), lambda _: os.environ.update(TEST_GAIN="2")
    ),
}


@pytest.mark.parametrize("make", SETTINGS.values(), ids=SETTINGS)
def test_a_setting_is_followed_wherever_it_is_kept(make, monkeypatch):
    monkeypatch.setenv("TEST_GAIN", "1")
    function, change = make()
    compiled = sk.compile(function)
    assert compiled(sk.ones(())).item() == 1
    change()
    assert compiled(sk.ones(())).item() == 2


def test_threads_may_evaluate_at_once():
    model = make(metrics=["mae"])
    targets = [np.tile(Y, (200, 1)) + shift for shift in range(4)]

    def evaluate(y):
        return model.evaluate(np.tile(X, (200, 1)), y, batch_size=2, verbose=0)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(evaluate, targets)) == list(map(evaluate, targets))


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_a_dict_is_matched_by_key_at_every_call(kind):
    a, b = keras.Input((1,), name="a"), keras.Input((1,), name="b")
    model = keras.Model({"b": b, "a": a}, a - b)
    values = {"a": np.float32([[5]]), "b": np.float32([[2]])}
    for order in ("ba", "ba", "ab", "ab", "ba"):
        x = kind((key, values[key]) for key in order)
        assert [model(x).item(), model.predict_on_batch(x).item(), model.predict(x, verbose=0).item()] == [
            3
        ] * 3


def test_a_model_that_loops_over_a_dict_sees_its_order():
    class Joined(keras.Model):
        def call(self, x):
            return ops.concatenate(list(x.values()), 1)

    model, values = Joined(), {"a": np.float32([[5]]), "b": np.float32([[2]])}
    for order in ("ba", "ba", "ab", "ab"):
        x = collections.OrderedDict((key, values[key]) for key in order)
        assert model.predict_on_batch(x).tolist() == [[values[key].item() for key in order]]


def test_a_thread_that_predicts_leaves_anothers_regularizer():
    class Pause(layers.Layer):
        def call(self, x, training=False):
            if training:
                thread = threading.Thread(target=model, args=(X,))
                thread.start()
                thread.join()
            return x

    dense = layers.Dense(2, activity_regularizer=keras.regularizers.L2(1.0))
    model = keras.Sequential([keras.Input((4,)), dense, Pause()])
    model.compile("sgd", "mse")
    expected = model.test_on_batch(X, Y)
    assert expected > np.mean(np.square(model(X) - Y)) + 0.1
    assert model.train_on_batch(X, Y) == pytest.approx(expected)


def test_overridden_methods_are_called():
    class Model(keras.Sequential):
        def evaluate(self, x=None, y=None, **options):
            return {**super().evaluate(x, y, **options), "rows": len(x)}

    class Optimizer(keras.optimizers.SGD):
        def apply_gradients(self, pairs):
            return super().apply_gradients((gradient * 0, variable) for gradient, variable in pairs)

    model = Model([keras.Input((4,)), layers.Dense(2)])
    model.compile(Optimizer(), "mse")
    before = model.get_weights()[0]
    assert model.fit(X, Y, validation_split=0.25, verbose=0).history["val_rows"] == [3]
    assert model.fit(X, Y, validation_data=(X[:5], Y[:5]), verbose=0).history["val_rows"] == [5]
    np.testing.assert_array_equal(model.get_weights()[0], before)


def test_a_train_function_of_ones_own_is_refused():
    model = make()
    model.train_function = lambda iterator: {}
    with pytest.raises(NotImplementedError, match="train_step"):
        model.fit(X, Y, verbose=0)


@pytest.mark.parametrize("method", ["_compute_carry_and_output_fused", "get_dropout_mask"])
def test_a_recurrent_cell_keeps_its_own_arithmetic(method):
    own = {
        "_compute_carry_and_output_fused": lambda cell, z, carry: (carry + z[0], z[3]),
        "get_dropout_mask": lambda cell, x: ops.ones_like(x) * 3,
    }
    cell = type("Cell", (layers.LSTMCell,), {method: own[method]})(3, dropout=0.5, seed=0)
    x, rnn = X.reshape(3, 4, 4), layers.RNN(cell)
    is_training = method == "get_dropout_mask"
    with pytest.warns(sk.PerformanceWarning, match=method):
        found = rnn(x, training=is_training)
    state = cell.get_initial_state(3)
    for step in range(4):
        expected, state = cell(x[:, step], state, training=is_training)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("takes_single_batches", [False, True])
def test_a_seed_reaches_a_loaded_model(tmp_path, takes_single_batches):
    model = keras.Sequential([keras.Input((4,)), layers.Dropout(0.5), layers.Dense(2)])
    model.compile("sgd", "mse")
    model.save(path := tmp_path / "model.keras")

    def resumed(seed):
        loaded = keras.saving.load_model(path)
        keras.utils.set_random_seed(seed)
        loaded.train_on_batch(X, Y) if takes_single_batches else loaded.fit(X, Y, batch_size=4, verbose=0)
        return loaded.get_weights()[0].tolist()

    assert resumed(1) == resumed(1) != resumed(2)
