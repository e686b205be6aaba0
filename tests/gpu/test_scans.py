"""Scans run with no wait for the host, and are replayed in the graph."""

import keras
import numpy as np
import pytest
import stand_in
from keras import layers, ops

import stoker as sk
from stoker._keras.training import epochs

X = np.random.default_rng(0).normal(size=(5, 3, 7)).astype("float32")


def nested(x):
    def row(total, slab):
        inner = ops.fori_loop(0, 3, lambda i, v: ops.tanh(v + slab[i]), total)
        return inner, (inner > 0, ops.sum(slab @ x[0].T).astype("float16"))

    return ops.scan(row, x[0, 0], x, reverse=True)


SCANS = {
    "nested, backwards, and of narrow types": nested,
    "values that change places": lambda x: ops.scan(lambda c, v: ((c[1], c[0] + v), c[0]), (x[0], x[1]), x),
    "a gradient": sk.grad(lambda x: ops.scan(lambda c, v: (ops.sin(c * v), c), x[0], x)[1].sum()),
    "a sort in its body": lambda x: ops.scan(lambda c, v: (ops.sort(c + v.ravel()), c), x[0].ravel(), x),
    "one turn": lambda x: ops.scan(lambda c, v: (c + v, c), x[0], x[:1]),
    "no turns": lambda x: ops.fori_loop(0, 0, lambda i, v: v + 1, x * 2),
}


@pytest.mark.parametrize("name", SCANS)
def test_a_scan_gives_what_the_cpu_does(name, device):
    with sk.device("cpu"):
        expected = sk.compile(SCANS[name])(X)
    for ours, theirs in zip(*map(keras.tree.flatten, (sk.compile(SCANS[name])(X), expected)), strict=True):
        np.testing.assert_allclose(ours.numpy().astype("float32"), theirs.numpy(), rtol=1e-5, atol=1e-5)


def test_a_bad_index_in_a_later_turn_is_reported_and_no_variable_changes(device):
    total = keras.Variable(0.0)

    def add(table, ids):
        total.assign_add(ops.scan(lambda c, i: (c + sk.take(table, i), c), 0.0, ids)[0])

    with pytest.raises(IndexError, match="index 9 "):
        sk.compile(add)(np.ones(4, "float32"), np.array([0, 1, 9, 2], "int32")), total.numpy()
    assert total.numpy() == 0


class Cell(keras.Layer):
    state_size = 4

    def build(self, shape):
        self.kernel = self.add_weight((shape[-1] + 4, 4))

    def call(self, x, states):
        y = ops.sin(ops.concatenate([x, states[0]], -1) @ self.kernel)
        return y, [y]


def with_ctc():
    return [layers.Dense(4)], "ctc", np.array([[1, 2]])


MODELS = {
    "a custom cell": lambda: ([layers.RNN(Cell())], "mse", np.ones((1, 4))),
    "ConvLSTM": lambda: ([layers.Reshape((3, 4, 1)), layers.ConvLSTM1D(2, 4)], "mse", np.ones((1, 1, 2))),
    "CTC": with_ctc,
}


@pytest.mark.parametrize("name", MODELS)
def test_more_steps_cost_only_replays(name, monkeypatch):
    monkeypatch.setattr(epochs, "_SLICE_SECONDS", 1e9)
    x = np.random.default_rng(0).normal(size=(65, 3, 4)).astype("float32")

    def trainer():
        keras.utils.set_random_seed(0)
        stack, loss, y = MODELS[name]()
        model = keras.Sequential([keras.Input((3, 4)), *stack])
        model.compile("sgd", loss)
        return lambda steps: model.fit(x[:steps], y.repeat(steps, 0), 1, verbose=0).history["loss"][0]

    def calls(steps):
        names = "cuGraphLaunch", "cuLaunchKernel", "cuStreamSynchronize", "cuMemcpyDtoHAsync"
        before = np.array([stand_in.count(name) for name in names])
        train(steps)
        return [stand_in.count(name) for name in names] - before

    with sk.device("cpu"):
        expected = trainer()(33)
    train = trainer()
    assert train(33) == pytest.approx(expected, rel=1e-5)
    assert (calls(65) - calls(33)).tolist() == [1, 0, 0, 0]
