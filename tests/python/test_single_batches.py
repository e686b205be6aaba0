"""A repeated *_on_batch call takes a shortcut, which must change nothing."""

import sys

import keras
import numpy as np
import pytest
from support import assert_same_weights, classifier, labelled_rows

import stoker as sk

X, Y = labelled_rows(32)


@pytest.mark.parametrize("return_dict", [False, True])
def test_a_shortcut_gives_what_the_long_way_does(return_dict):
    short, long = classifier(), classifier()
    weights = np.linspace(0, 1, 32)
    for x in (X, X.astype(">f8"), np.asfortranarray(X), X[::-1], X.astype("uint8")) * 2:
        expected = long.train_on_batch(x.astype(x.dtype.name).tolist(), Y, weights, return_dict=return_dict)
        assert short.train_on_batch(x, Y, weights, return_dict=return_dict) == expected
        assert short.test_on_batch(x, Y) == long.test_on_batch(x.tolist(), Y)
        np.testing.assert_array_equal(short.predict_on_batch(x), long.predict_on_batch(x.tolist()))
    assert_same_weights(short, long)
    assert short.train_function.shortcuts
    assert not long.train_function.shortcuts


def test_a_repeated_call_runs_little_python():
    def calls_for(x):
        calls = []
        model.train_on_batch(x, Y)
        sys.setprofile(lambda frame, event, _: calls.append(event))
        model.train_on_batch(x, Y)
        sys.setprofile(None)
        return calls.count("call")

    model = classifier()
    assert 4 * calls_for(X) < calls_for(X.tolist())


def test_freezing_a_layer_is_noticed():
    model = classifier()
    for _ in range(2):
        model.train_on_batch(X, Y)
    model.layers[1].trainable = False
    before = model.get_weights()
    model.train_on_batch(X, Y)
    assert [np.array_equal(a, b) for a, b in zip(before, model.get_weights(), strict=True)] == [
        True,
        True,
        False,
        False,
    ]


def test_dicts_of_inputs_keep_their_names():
    inputs = {name: keras.Input((1,), name=name) for name in "ba"}
    model = keras.Model(inputs, {"gap": inputs["a"] - inputs["b"]})
    for a, b in ((5, 2), (1, 7)):
        assert (
            model.predict_on_batch({"b": np.full((1, 1), b), "a": np.full((1, 1), a)})["gap"].item() == a - b
        )


def test_a_bad_label_is_reported_on_a_shortcut_too():
    model = classifier()
    model.train_on_batch(X, Y)
    with pytest.raises(sk.OutOfRangeError, match="label"):
        model.train_on_batch(X, Y + 3)


def test_a_quiet_predict_on_one_batch_makes_no_loop_and_gives_the_same(monkeypatch):
    model, (x, _) = classifier(), labelled_rows(33)
    expected = model.predict(x, verbose=0)
    monkeypatch.setattr(sk._core, "StepLoop", None)
    for rows in (1, 1, 32):
        np.testing.assert_array_equal(model.predict(x[:rows], verbose=0), expected[:rows])
    with pytest.raises(ValueError, match="no rows"):
        model.predict(x[:0], verbose=0)
