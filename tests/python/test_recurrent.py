"""The fused recurrences, against Keras' own cells run step by step."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from support import assert_same_weights

import stoker as sk
from stoker import _core

X = np.random.default_rng(0).normal(size=(9, 6, 5)).astype("float32")
X[::2, 1::3] = 0
CELLS = [layers.SimpleRNNCell, layers.GRUCell, layers.LSTMCell]


def stepwise(cell):
    """A cell with a `call` of its own is a custom one."""

    class Custom(cell):
        def call(self, inputs, states, training=False):
            return super().call(inputs, states, training)

    return Custom


def trained(cell, **options):
    keras.utils.set_random_seed(2)
    rnn = layers.RNN(cell(7, seed=3, **options), return_sequences=True)
    model = keras.Sequential([keras.Input((6, 5)), layers.Masking(), layers.Dense(5, "tanh"), rnn])
    model.compile(keras.optimizers.SGD(0.5), "huber")
    model.fit(X, np.ones((9, 6, 7)), epochs=2, verbose=0)
    return model


def kernels(step):
    (compiled,) = step._programs._compiled.values()
    return [line.split()[0] for line in compiled.program.describe().splitlines()]


def assert_fused_like_stepwise(cell, **options):
    fused, expected = trained(cell, **options), trained(stepwise(cell), **options)
    ours, theirs = (kernels(model.train_function.in_loop) for model in (fused, expected))
    assert (ours.count("recurrence"), ours.count("recurrence_gradient"), ours.count("scan")) == (1, 1, 0)
    assert "scan" in theirs
    assert "recurrence" not in theirs
    for a, b in zip(fused.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-6, rtol=1e-5)


@pytest.mark.parametrize("name", [name.lower() for name in _core.parts.Activation.__members__])
def test_every_activation(name):
    assert_fused_like_stepwise(
        layers.SimpleRNNCell,
        activation=name,
        kernel_initializer="he_normal" if name != "exponential" else "zeros",
        recurrent_initializer="random_normal",
    )


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(
    "options",
    [
        {"dropout": 0.4},
        {"recurrent_dropout": 0.4},
        {"dropout": 0.3, "recurrent_dropout": 0.5},
        {"use_bias": False},
    ],
    ids=str,
)
def test_dropouts_draw_the_masks_that_keras_would(cell, options):
    assert_fused_like_stepwise(cell, **options)


@pytest.mark.parametrize("options", [{"reset_after": False}, {"activation": lambda x: ops.sin(x)}])
def test_a_cell_that_cannot_be_fused_says_so(options):
    with pytest.warns(
        sk.PerformanceWarning, match="(reset_after=False|activation <lambda>), so it runs as a general loop"
    ):
        trained(layers.GRUCell, **options)


def test_a_custom_cell_is_never_unrolled():
    def kernel_count(length):
        model = keras.Sequential([layers.RNN(stepwise(layers.GRUCell)(4))])
        model.compile("sgd", "mse")
        model.fit(np.ones((2, length, 3)), np.ones((2, 4)), verbose=0)
        return len(kernels(model.train_function.in_loop))

    assert kernel_count(5) == kernel_count(500)


@pytest.mark.parametrize("batch", [2, 45])
def test_threads_do_not_change_the_bits(batch, every_target):
    def train(threads):
        sk.configure(threads=threads)
        keras.utils.set_random_seed(0)
        model = keras.Sequential([layers.Bidirectional(layers.LSTM(80, recurrent_dropout=0.2))])
        model.compile("adam", "mse")
        model.fit(
            np.random.default_rng(0).normal(size=(batch, 31, 4)), np.ones((batch, 160)), batch, 2, verbose=0
        )
        return model

    for threads in (2, 5):
        assert_same_weights(train(1), train(threads))


def test_a_stateful_layer_continues_its_sequence():
    keras.utils.set_random_seed(0)
    layer = layers.LSTM(4, stateful=True, return_sequences=True)
    model = keras.Sequential([keras.Input((None, 5), 9), layer])
    halves = [model.predict_on_batch(part) for part in np.split(X, 2, 1)]
    sk.reset_states(model)
    np.testing.assert_array_equal(np.concatenate(halves, 1), model.predict_on_batch(X))


def test_a_second_derivative_through_the_fused_kernels():
    def penalty_gradient(cell):
        keras.utils.set_random_seed(0)
        layer = layers.RNN(cell(3))
        layer.build(X.shape)
        slope = sk.grad(lambda x: layer(x).sum())
        return sk.compile(sk.grad(lambda x: (slope(x) ** 2).sum()))(X)

    np.testing.assert_allclose(
        penalty_gradient(layers.LSTMCell), penalty_gradient(stepwise(layers.LSTMCell)), atol=1e-6
    )


@pytest.mark.parametrize("kind", [layers.GRU, layers.LSTM])
def test_a_layer_that_asks_for_cudnn_gets_the_fused_kernels(kind):
    model = keras.Sequential([keras.Input((6, 5)), kind(3, use_cudnn=True)])
    model.predict(X, batch_size=9, steps=1, verbose=0)
    assert "recurrence" in kernels(model.predict_function.in_loop)


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.LSTM(2, return_sequences=True),
        lambda: layers.Bidirectional(layers.GRU(2, return_sequences=True)),
        lambda: layers.TimeDistributed(layers.Dense(2)),
    ],
)
def test_a_mask_passes_through(make):
    model = keras.Sequential([keras.Input((None, 5)), layers.Masking(), make(), layers.SimpleRNN(2)])
    padded = np.pad(X[1:2], [(0, 0), (0, 3), (0, 0)])
    np.testing.assert_allclose(model(padded), model(X[1:2]), atol=1e-6)
