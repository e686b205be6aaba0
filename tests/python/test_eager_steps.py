"""run_eagerly, and the fall back to it."""

import inspect

import keras
import numpy as np
import pytest
from keras import layers, ops
from support import classifier, labelled_rows

import stoker as sk

X, Y = labelled_rows()


class Halve(keras.Layer):
    def call(self, x):
        if ops.mean(x) > 0.2:
            return x / 2
        return x


class HalveCompiled(keras.Layer):
    def call(self, x):
        return ops.where(ops.mean(x) > 0.2, x / 2, x)


def around(layer, **options):
    keras.utils.set_random_seed(1)
    model = keras.Sequential(
        [keras.Input((6,)), layers.Dense(8, "tanh"), layer, layers.Dropout(0.2), layers.Dense(3)]
    )
    model.compile(
        "adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["acc"], **options
    )
    return model


def use(model):
    history = model.fit(X, Y, epochs=2, validation_split=0.2, verbose=0).history
    streamed = model.fit(((X[i::4], Y[i::4]) for i in range(4)), steps_per_epoch=3, shuffle=False, verbose=0)
    alone = model.train_on_batch(X, Y)
    return [
        *history.values(),
        *streamed.history.values(),
        alone,
        model.predict(X, verbose=0),
        *model.get_weights(),
    ]


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_an_eager_run_gives_the_compiled_results():
    assert_close(use(classifier(run_eagerly=True)), use(classifier()))


def test_an_eager_step_shows_each_batch_and_each_turn_of_a_loop():
    seen = []

    def look(total, row):
        seen.append(row)
        return total + row, total

    model = around(layers.Lambda(lambda x: ops.scan(look, x[0], x)[1], (8,)), run_eagerly=True)
    model.fit(X, Y, verbose=0)
    assert sum(not row.is_traced for row in seen) == len(X)


def test_branching_on_a_value_warns_once_with_the_line_and_trains_right():
    with pytest.warns(sk.PerformanceWarning) as caught:
        found = use(around(Halve()))
    (warning,) = caught
    line = inspect.getsourcelines(Halve.call)[1] + 1
    assert f"{__file__}:{line} (`if ops.mean(x) > 0.2:`) needs a tensor's value" in str(warning.message)
    assert_close(found, use(around(HalveCompiled())))


def test_only_the_short_last_batch_branches():
    model = around(layers.Lambda(lambda x: x * float(x.max() < 9) if len(x) == 4 else x))
    with pytest.warns(sk.PerformanceWarning, match="needs a tensor's value"):
        model.fit(X, Y, verbose=0)
    expected = around(layers.Identity())
    expected.fit(X, Y, verbose=0)
    assert_close(model.get_weights(), expected.get_weights())


def test_run_eagerly_may_be_switched_on_later():
    seen = []
    model = around(layers.Lambda(lambda x: seen.append(x.is_traced) or x))
    model.predict(X, verbose=0)
    assert all(seen)
    model.run_eagerly = True
    model.predict(X, verbose=0)
    assert seen.count(False) == 4
