"""Lanes that have run out count for nothing, and validation leaves the training lanes alone."""

import keras
import numpy as np
import pytest
from keras import layers
from support import assert_same_weights
from window_support import DAY, X, Y, recurrent

import stoker as sk


def lanes(y=Y, batch_size=3, **options):
    return sk.data.Windows(X, y, length=5, groups=DAY, batch_size=batch_size, stateful=True, **options)


@pytest.mark.parametrize("target", ["last", "sequence"])
def test_losses_and_metrics_are_means_over_real_windows(target):
    model, windows = recurrent(3, return_sequences=target == "sequence"), lanes(target=target)
    model.compile("sgd", "mse", metrics=["mae", keras.metrics.TruePositives()], weighted_metrics=["mse"])
    used = windows.rows >= 0
    assert not used.all()
    truth = np.concatenate([batch[1] for batch in windows])[used]
    found = model.predict(windows, verbose=0)[used]
    squares, hits = np.mean((found - truth) ** 2), np.sum((found > 0.5) & (truth > 0))
    expected = [squares, np.mean(abs(found - truth)), hits, squares]
    assert model.evaluate(windows, verbose=0) == pytest.approx(expected, rel=1e-5)


def test_idle_lanes_do_not_change_training():
    def trained(batch_size):
        keras.utils.set_random_seed(1)
        rnn = layers.GRU(4, stateful=True)
        head = layers.Dense(2, activity_regularizer="l2")
        model = keras.Sequential([keras.Input((5, 3), batch_size), rnn, layers.BatchNormalization(), head])
        model.compile(keras.optimizers.SGD(0.1), "mse")
        history = model.fit(lanes(batch_size=batch_size), epochs=2, verbose=0).history
        return [history["loss"], *model.get_weights()]

    for ours, expected in zip(trained(7), trained(4), strict=True):
        np.testing.assert_allclose(ours, expected, atol=2e-5)


@pytest.mark.parametrize("batch_size", [2, 3, 5])
@pytest.mark.parametrize("options", [{"target": "sequence"}, {"target_steps": 3}])
def test_weights_go_to_lanes_whatever_the_targets_shape(batch_size, options):
    is_sequence = "target" in options
    rnn = layers.GRU(4, stateful=True, return_sequences=is_sequence)
    model = keras.Sequential([keras.Input((5, 3), batch_size), rnn, layers.Dense(3)])
    loss = (
        keras.losses.SparseCategoricalCrossentropy(True) if is_sequence else keras.losses.MeanSquaredError()
    )
    model.compile("sgd", loss)
    flat, column = (lanes(y, batch_size, **options) for y in (Y[:, 0], Y[:, :1]))
    used = flat.rows >= 0
    truth = np.concatenate([batch[1] for batch in flat])[used]
    expected = float(loss(truth, model.predict(flat, verbose=0)[used]))
    assert [model.evaluate(w, verbose=0) for w in (column, flat)] == pytest.approx([expected] * 2, rel=1e-5)


def test_a_loss_that_hides_its_windows_is_refused():
    model = recurrent(3)
    model.compile("sgd", lambda y, found: keras.ops.mean(keras.ops.square(y - found)))
    with pytest.raises(ValueError, match="axis=-1"):
        model.evaluate(lanes(), verbose=0)


def test_so_is_a_metric_that_would_count_idle_lanes():
    class Unweighted(keras.metrics.Mean):
        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state(y_pred)

    model = recurrent(3)
    for metric, remedy in ((Unweighted(), "by sample_weight"), (lambda y, found: found.mean(), "axis=-1")):
        model.compile("sgd", "mse", metrics=[metric])
        with pytest.raises(ValueError, match=remedy):
            model.evaluate(lanes(), verbose=0)


def test_validation_and_predictions_leave_the_training_state():
    plain, watched = recurrent(3), recurrent(3)
    options = {"epochs": 3, "steps_per_epoch": 3, "verbose": 0}
    plain.fit(lanes(), **options)

    def look(batch, logs):
        watched.predict(lanes(), verbose=0)
        watched.predict_on_batch(lanes()[0][0])
        watched.test_on_batch(*lanes()[0])

    hook = keras.callbacks.LambdaCallback(on_train_batch_end=look)
    watched.fit(lanes(), validation_data=lanes(), callbacks=[hook], **options)
    assert_same_weights(plain, watched)


def test_a_subclass_gets_its_resets():
    class Copied(sk.data.Windows):
        def __getitem__(self, index):
            return super().__getitem__(index)

    plain, subclassed = recurrent(3), recurrent(3)
    plain.fit(lanes(), epochs=2, verbose=0)
    subclassed.fit(Copied(X, Y, length=5, groups=DAY, batch_size=3, stateful=True), epochs=2, verbose=0)
    assert_same_weights(plain, subclassed)
