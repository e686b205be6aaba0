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


def halves(*hidden, **options):
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy("mixed_float16")
    try:
        return regressor(*(make() for make in hidden), **options)
    finally:
        keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("run_eagerly", [False, True])
@pytest.mark.parametrize(("size", "rate"), [(1, 1e-3), (3000, 1e-9)])
def test_a_run_with_overflows_is_unchanged(size, rate, run_eagerly):
    """The larger needs a loss scale far below 1."""
    guard = sk.callbacks.NaNGuard()

    def fit(*callbacks):
        scaler = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(rate), dynamic_growth_steps=3)
        model = halves(lambda: layers.Dropout(0.1), optimizer=scaler, run_eagerly=run_eagerly)
        return model, model.fit(X * size, Y, 10, epochs=5, callbacks=list(callbacks), verbose=0).history

    (guarded, history), (plain, expected) = fit(guard), fit()
    assert (guard.failure, history) == (None, expected)
    assert 0 < int(guarded.optimizer.iterations) < 50
    assert_same_weights(guarded, plain)


@pytest.mark.parametrize("rows", [slice(None), 150])
def test_a_gradient_that_no_loss_scale_mends_is_a_failure(rows):
    x = np.random.default_rng(0).normal(size=(200, 6))
    x[rows] = 0
    model = halves(lambda: layers.Lambda(lambda x: ops.sqrt(ops.abs(x) + x * x), name="culprit"))
    failure = stopped(model, x, np.ones((200, 1)), shuffle=False, epochs=1)
    assert (failure.what, failure.layer) == ("the gradient", "net/culprit")
    assert failure.step == (5 if rows == 150 else 1)


@pytest.mark.parametrize(
    "options", [{"clipvalue": 1.0}, {"clipnorm": 1.0}, {"gradient_accumulation_steps": 4}], ids=str
)
def test_no_option_of_the_optimizer_hides_a_bad_gradient(options):
    x = np.random.default_rng(0).normal(size=(200, 6))
    x[150] = 0
    model = regressor(layers.Lambda(lambda x: ops.sqrt(x * x)), optimizer=keras.optimizers.SGD(**options))
    assert stopped(model, x, x[:, :1], shuffle=False).step == 5


@pytest.mark.parametrize("swaps", [False, True])
@pytest.mark.parametrize("good_steps", [0, 2])
def test_with_averages_it_ends_as_a_fit_on_the_good_steps_does(good_steps, swaps):
    x = X.copy()
    x[32 * good_steps] = np.nan
    guarded, expected = (network(optimizer=keras.optimizers.Adam(use_ema=True)) for _ in range(2))
    stopped(guarded, x, Y, shuffle=False, epochs=1, more=[keras.callbacks.SwapEMAWeights(True)] * swaps)
    if good_steps:
        more = [keras.callbacks.SwapEMAWeights(True)] * swaps
        expected.fit(X[:64], Y[:64], shuffle=False, callbacks=more, verbose=0)
    np.testing.assert_equal(guarded.get_weights(), expected.get_weights())
    assert guarded.history.epoch == [0] * bool(good_steps)


def test_averages_do_not_zero_a_model_whose_steps_were_all_skipped():
    scaler = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(use_ema=True), initial_scale=2.0**40)
    model = halves(optimizer=scaler)
    before = model.get_weights()
    model.fit(X, Y, callbacks=[sk.callbacks.NaNGuard()], verbose=0)
    np.testing.assert_equal(model.get_weights(), before)


def test_an_eager_first_step_that_makes_its_variables_is_taken_back():
    class Lazy(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(1)

        def train_step(self, data):
            with sk.GradientTape() as tape:
                loss = ops.mean(self.dense(data) ** 2)
            self.optimizer.apply(tape.gradient(loss, self.dense.weights), self.dense.weights)
            return {"loss": loss}

    (model := Lazy()).compile("adam", run_eagerly=True)
    assert stopped(model, X * np.nan).step == 1


def test_a_checkpoint_goes_on_from_the_last_good_step_once_the_data_is_clean(tmp_path):
    x = X.copy()
    x[70] = np.nan
    stopped(network(), x, Y, shuffle=False, more=[sk.callbacks.Checkpoint(tmp_path)])
    assert [path.name for path in tmp_path.glob("step-*")] == ["step-0000000002"]
    resumed, whole = network(seed=9), network()
    resumed.fit(X, Y, shuffle=False, callbacks=[sk.callbacks.Checkpoint(tmp_path, verify=False)], verbose=0)
    whole.fit(X, Y, shuffle=False, verbose=0)
    assert_same_weights(resumed, whole)
