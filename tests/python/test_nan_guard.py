import keras
import numpy as np
import pytest
import window_support
from keras import layers, ops
from resume_support import X, Y, check_nan_guard, network
from support import assert_same_weights, labelled_rows

import stoker as sk


def stopped(model, *data, more=(), **options):
    guard = sk.callbacks.NaNGuard()
    with pytest.warns(RuntimeWarning, match="NaNGuard stopped training") as warned:
        model.fit(*data, callbacks=[*more, guard], **{"epochs": 50, "verbose": 0, **options})
    assert str(guard.failure) in str(warned[0].message)
    assert all(np.isfinite(v.numpy()).all() for v in model.weights + model.optimizer.variables)
    return guard.failure


def regressor(*hidden, optimizer="sgd", loss="mse", **options):
    parts = [layers.Dense(6, use_bias=False, name="first"), *hidden, layers.Dense(1, name="last")]
    model = keras.Sequential([keras.Input((6,)), *parts], name="net")
    model.compile(optimizer, loss, **options)
    return model


def test_it_keeps_the_last_good_weights_and_names_step_rows_and_layer():
    check_nan_guard()


@pytest.mark.parametrize("options", [{}, {"run_eagerly": True}, {"steps_per_execution": 4}], ids=str)
def test_the_row_is_found_among_shuffled_ones_and_no_callback_sees_the_bad_step(options, tmp_path):
    x, y = labelled_rows(1000)
    x[777, 0] = np.inf
    losses, model = [], network(**options)
    hook = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: losses.append(logs["loss"]))
    more = [hook, sk.callbacks.Summaries(tmp_path / "logs"), sk.callbacks.Checkpoint(tmp_path / "run", 5)]
    failure = stopped(model, x, y, more=more)
    assert (failure.what, failure.bad_rows, len(failure.rows)) == ("the data", [777], 32)
    assert int(model.optimizer.iterations) == failure.step - 1 > 0
    assert np.isfinite(losses).all()


def test_a_healthy_run_is_unchanged():
    guarded, plain, guard = network(), network(), sk.callbacks.NaNGuard()
    assert (
        guarded.fit(X, Y, epochs=3, callbacks=[guard], verbose=0).history
        == plain.fit(X, Y, epochs=3, verbose=0).history
    )
    assert_same_weights(guarded, plain)
    assert guard.failure is None


class Logarithm(layers.Layer):
    def __init__(self):
        super().__init__(name="culprit")
        self.inner = layers.Dense(6)

    def build(self, shape):
        self.inner.build(shape)

    def call(self, x):
        return self.inner(ops.log(ops.abs(x)))


@pytest.mark.parametrize(
    ("make", "what"),
    [
        (lambda: layers.Lambda(lambda x: ops.log(ops.abs(x)), name="culprit"), "the output"),
        (Logarithm, "the output"),
        (lambda: layers.Lambda(lambda x: ops.sqrt(x * x), name="culprit"), "the gradient"),
    ],
)
def test_the_first_layer_to_go_wrong_is_named(make, what):
    x = np.random.default_rng(0).normal(size=(200, 6))
    x[150] = 0
    failure = stopped(regressor(make(), optimizer="adam"), x, x[:, :1])
    assert (failure.what, failure.layer.split("/")[-1], failure.bad_rows) == (what, "culprit", [150])


def test_a_bad_target_a_bad_loss_and_a_bad_update():
    y = np.ones((100, 1))
    y[0] = np.nan
    failure = stopped(regressor(), X, y, shuffle=False)
    assert (failure.step, failure.what, failure.layer, failure.bad_rows) == (1, "the data", None, [0])
    assert stopped(regressor(loss=lambda y, p: p * 0 + np.inf), X, Y).what == "the loss"
    failure = stopped(regressor(optimizer=keras.optimizers.SGD(3e38)), X * 100, Y)
    assert (failure.what, failure.layer) == ("the new value of net/first/kernel", "net/first")


def test_a_run_that_diverges_stops_on_the_very_step():
    def make():
        keras.utils.set_random_seed(0)
        return regressor(optimizer=keras.optimizers.SGD(0.05))

    failure, plain = stopped(make(), X, Y, batch_size=100), make()
    losses = plain.fit(X, Y, 100, epochs=failure.epoch, verbose=0).history["loss"]
    assert np.isfinite(losses).tolist() == [True] * (failure.epoch - 1) + [False]


def test_batches_from_python_are_replayed():
    x, y = labelled_rows(400)
    x[303] = np.nan
    guarded = network()
    failure = stopped(
        guarded,
        ((x[i : i + 10], y[i : i + 10]) for i in range(0, 400, 10)),
        shuffle=False,
        steps_per_epoch=40,
    )
    assert (failure.step, failure.rows, failure.bad_rows) == (31, None, [3])
    expected = network()
    expected.fit(x[:300], y[:300], 10, shuffle=False, verbose=0)
    assert_same_weights(guarded, expected)


def test_windows_are_named_by_their_last_rows():
    x = window_support.X.copy()
    windows = sk.data.Windows(x, window_support.Y, length=4, batch_size=200)
    x[50] = np.nan
    assert stopped(window_support.recurrent(), windows).bad_rows == [50, 51, 52, 53]


def test_overflows_that_loss_scaling_skips_are_no_failure():
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(1e-4), initial_scale=2.0**30)
    model, guard = (
        regressor(layers.Dense(4, dtype="mixed_float16"), optimizer=optimizer),
        sk.callbacks.NaNGuard(),
    )
    model.fit(X, Y, epochs=8, callbacks=[guard], verbose=0)
    assert guard.failure is None
    assert float(optimizer.dynamic_scale) < 2.0**25
