import keras
import large_work
import numpy as np
import pytest
import stand_in
import window_support
from keras import layers
from support import assert_same_weights
from window_support import DAY, X, Y

import stoker as sk
from stoker._keras.training import epochs


@pytest.mark.parametrize(
    "options",
    [{"target": "sequence", "horizon": 1}, {"sampling_rate": 2, "stride": 3, "shuffle": True, "seed": 4}],
)
def test_fit_gathers_what_indexing_shows(options, monkeypatch, device):
    window_support.check_fit_on_windows(options, monkeypatch)


def test_stateful_lanes(device):
    window_support.check_stateful_lanes()


def test_future_and_static_parts_and_weights(monkeypatch, training_device):
    window_support.check_stateful_forecasting()
    window_support.check_forecasting(monkeypatch)


def test_folds_train_at_once_as_on_the_cpu():
    def losses(device):
        folds = window_support.sales_windows(window_support.shops()).folds(2, test_size="8D")
        models = [window_support.forecaster() for _ in folds]
        return [run.history["val_loss"] for run in sk.fit_many(models, folds, devices=[device], verbose=0)]

    np.testing.assert_allclose(losses("cuda:0"), losses("cpu"), rtol=1e-5)


def test_batches_are_shuffled_in_the_order_of_the_cpu():
    def trained(device):
        with sk.device(device):
            model = window_support.recurrent()
            model.fit(sk.data.Windows(X, Y, length=4, groups=DAY, batch_size=7), epochs=2, verbose=0)
            return model.get_weights()[0]

    np.testing.assert_allclose(trained("opencl:0"), trained("cpu"), atol=1e-6)


def test_the_series_is_held_once_and_streams_when_it_does_not_fit():
    series = np.random.default_rng(0).normal(size=(40000, 3)).astype("float32")

    def trained(spare_bytes):
        model = window_support.recurrent()
        windows = sk.data.Windows(series, series[:, :2] > 0, length=50, batch_size=2, shuffle=True, seed=0)
        sk.memory.release()
        before, held = sk.memory.stats().in_use, []
        sk.memory.set_limit(before + spare_bytes)
        note = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: held.append(sk.memory.stats().in_use - before)
        )
        model.fit(windows, steps_per_epoch=40, verbose=0, callbacks=[note])
        sk.memory.set_limit("default")
        return model, held[0]

    (resident, held), (streamed, little) = trained(1 << 30), trained(series.nbytes)
    assert (
        little < series.nbytes < held < 2.5 * series.nbytes
    )  # with the targets, and a start for each window
    assert_same_weights(resident, streamed)


@pytest.mark.parametrize("layer", [layers.SimpleRNN, layers.GRU, layers.LSTM])
def test_launches_do_not_grow_with_the_sequence(layer, monkeypatch):
    monkeypatch.setattr(epochs, "_SLICE_SECONDS", 1e9)

    def kernels(length):
        model = keras.Sequential(
            [keras.Input((length, 2)), layers.Masking(), layer(200, recurrent_dropout=0.1)]
        )
        model.compile("sgd", "mse")
        batch = np.ones((1, length, 2), "float32"), np.ones((1, 200), "float32")
        model.train_on_batch(*batch)
        before = stand_in.count("kernels run")
        model.train_on_batch(*batch)
        return stand_in.count("kernels run") - before

    # Small tasks share a launch, so a short sequence may take one or two fewer.
    assert kernels(240) <= kernels(120) + 2 < 20


@pytest.mark.parametrize("name", large_work.RECURRENCES)
def test_a_wide_layer_takes_one_product_and_one_kernel_for_each_step(name, device):
    large_work.check(name, "float32")
    if device == "cuda:0":
        before = stand_in.count("cublasLtMatmul"), stand_in.count("kernels run")
        large_work.check(name, "float32")
        steps = large_work.WORK[name][1][0][0]
        assert stand_in.count("cublasLtMatmul") - before[0] == 2 * steps
        assert stand_in.count("kernels run") - before[1] <= 2 * steps + 8


def test_a_wide_layer_trains_inside_a_graph_and_can_be_profiled(monkeypatch):
    monkeypatch.setattr(epochs, "_SLICE_SECONDS", 1e9)
    x = np.random.default_rng(0).normal(size=(68, 3, 2)) * (np.arange(68 * 3).reshape(68, 3, 1) % 5 > 0)

    def trained(device):
        with sk.device(device):
            keras.utils.set_random_seed(0)
            model = keras.Sequential([layers.Masking(), layers.GRU(256, recurrent_dropout=0.2, name="wide")])
            model.compile(keras.optimizers.SGD(3.0), "mse")
            with sk.profile() as profile:
                model.fit(x, np.ones((68, 256)), batch_size=2, verbose=0)
            assert "wide" in str(profile)
            return model.get_weights()

    before = stand_in.count("cuGraphLaunch")
    for ours, theirs in zip(trained("cuda:0"), trained("cpu"), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert stand_in.count("cuGraphLaunch") == before + 1


def test_a_large_batch_gives_each_block_several_rows():
    x = np.random.default_rng(0).normal(size=(515, 3, 2))

    def trained(device):
        with sk.device(device):
            keras.utils.set_random_seed(0)
            model = keras.Sequential([layers.GRU(100, recurrent_dropout=0.2)])
            model.compile(keras.optimizers.SGD(9.0), "mse")
            model.train_on_batch(x, np.ones((515, 100)))
            return model.get_weights()

    for ours, theirs in zip(trained("opencl:0"), trained("cpu"), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
