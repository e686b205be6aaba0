"""While loops for the tests of every backend."""

import contextlib
import os
import signal
import threading
import time

import keras
import numpy as np
import pytest
from keras import layers, ops

import stoker as sk

W = np.float32([6.0, 2.0])


def decay(w, bound=20):
    """It closes over `w`, and carries a nest with an integer."""

    def body(state, turn):
        return {"v": ops.tanh(w) * state["v"] * 0.6, "total": state["total"] + state["v"] * turn}, turn + 1

    start = ({"v": w * w, "total": ops.zeros_like(w)}, 1)
    return ops.sum(ops.while_loop(lambda s, _: ops.max(s["v"]) > 1, body, start, bound)[0]["total"])


def unrolled(w, turns):
    v, total = w * w, 0
    for turn in range(1, turns + 1):
        v, total = ops.tanh(w) * v * 0.6, total + v * turn
    return ops.sum(total) + 0 * ops.sum(w)


class Shrink(layers.Layer):
    """Never ends for NaN. Its count could be written before the loop begins."""

    def build(self):
        self.calls = self.add_weight((), "zeros", trainable=False)

    def call(self, x):
        self.calls.assign_add(1)
        return ops.while_loop(lambda v: ops.logical_not(ops.max(v) < 1), lambda v: v / 2, x)


def endless_model():
    model = keras.Sequential([keras.Input((2,)), Shrink(), layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


@contextlib.contextmanager
def interrupted_once(is_stuck):
    def press():
        while not is_stuck():
            time.sleep(0.01)
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        yield


def check_ctrl_c(route, monkeypatch):
    # So that a generator's steps move to the step thread, however short they are.
    monkeypatch.setattr("stoker._keras.feeding.streams._SHORTEST_OVERLAPPED_SECONDS", 0)
    model, y = endless_model(), np.ones((8, 1), "float32")
    good = np.full((8, 2), 2, "float32")
    bad = np.concatenate([good[:6], good[:2] * np.nan])
    batches = [good] * 6 + [bad, good, good]
    act = {
        "fit": lambda x: model.fit(x, y, batch_size=2, shuffle=False, verbose=0),
        "predict": lambda x: model.predict(x, batch_size=2, verbose=0),
        "train_on_batch": lambda x: model.train_on_batch(x, y),
        "compile": lambda x, compiled=sk.compile(model): compiled(sk.array(x)),  # noqa: B008
        "generator": lambda x: model.fit(
            (fetch(b if x is bad else good) for b in batches),
            steps_per_epoch=len(batches),
            shuffle=False,
            verbose=0,
        ),
    }[route]
    stuck = threading.Event()

    def fetch(batch):
        if batch is bad:
            stuck.set()
        return batch, y

    act(good)
    calls, steps = model.layers[0].calls, model.optimizer.iterations
    before = int(calls.numpy()), int(steps.numpy())
    with interrupted_once(stuck.is_set if route == "generator" else lambda: True):
        act(bad)
    whole = {"fit": 3, "predict": 3, "generator": 6}.get(route, 0)
    assert (int(calls.numpy()), int(steps.numpy())) == (
        before[0] + whole,
        before[1] + whole * (route != "predict"),
    )
    act(good)


def decode(loop, cache, start=1):
    """As in a decoder, each of two layers writes a key and a value at each place, and reads the rest."""

    def body(i, state):
        x, cache, window = state
        layers = []
        for layer in range(2):
            keys = ops.slice_update(cache[:, layer, 0], [0, i, 0], x[:, None])
            values = ops.slice_update(cache[:, layer][:, 1], [0, i, 0], x[:, None] + 1)
            # This one reads what it is about to overwrite.
            x = (x + ops.sum(keys * values, 1) + (ops.sum(cache[:, 1, 1], 1) if layer else 0)) % 7
            layers.append(ops.stack([keys, values], 1))
        return x, ops.stack(layers, 1), ops.concatenate([window[1:], x[:1]])

    state = cache[:, 0, 0, 0], cache, cache[0, 0, 0]
    if loop == "scan":
        return ops.fori_loop(start, cache.shape[3], body, state)
    return ops.while_loop(lambda i, _: i < cache.shape[3], lambda i, s: (i + 1, body(i, s)), (start, state))[
        1
    ]


def check_decoding(loop, start):
    given = np.random.default_rng(0).integers(0, 5, (2, 2, 2, 6, 3)).astype("float32")
    cache = sk.array(given)
    found = sk.compile(lambda cache: decode(loop, cache, start))(cache)
    for part, wanted in zip(found, decode("while", cache, start), strict=True):
        np.testing.assert_array_equal(part, wanted)
    np.testing.assert_array_equal(cache, given)
