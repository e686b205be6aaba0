import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import stand_in
from parity import compare, runs
from support import assert_same_weights, classifier, labelled_rows

import stoker as sk
from stoker._keras.training import epochs
from stoker._tools.bench.workloads import WORKLOADS
from stoker._tools.selftest.training import CHECKS

COPIES = ("cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuMemcpyDtoDAsync")
ALLOCATIONS = ("cuMemAlloc", "cuMemFree", "cuMemHostAlloc")
WAITS = ("cuStreamSynchronize", "cuEventSynchronize")


@pytest.fixture(autouse=True)
def _whole_epochs(monkeypatch):
    """Otherwise the clock decides how many steps are queued at once, and these devices are slow."""
    monkeypatch.setattr(epochs, "_SLICE_SECONDS", 1e9)


@pytest.fixture(scope="module")
def on_jax(tmp_path_factory):
    return compare.run_on_jax(runs, tmp_path_factory.mktemp("parity"))


@pytest.mark.parametrize("optimizer", runs.OPTIMIZERS)
def test_fifty_steps_stay_within_four_times_the_error_of_jax(optimizer, on_jax, training_device):
    graphs = stand_in.count("cuGraphLaunch")
    compare.check_fifty_steps(optimizer, on_jax)
    assert (stand_in.count("cuGraphLaunch") > graphs) == (training_device == "cuda:0")


@pytest.mark.parametrize("name", runs.VARIANTS)
def test_other_layers_losses_and_optimizers(name, on_jax, training_device):
    compare.check_variant(name, on_jax)


@pytest.mark.parametrize("name", CHECKS)
def test_the_trainings_of_the_selftest(name, device):
    CHECKS[name]()


def counts_during(action, *names):
    before = [stand_in.count(name) for name in names]
    action()
    return {name: stand_in.count(name) - count for name, count in zip(names, before, strict=True)}


@pytest.mark.parametrize(("name", "most"), [("mlp", 8), ("tabular", 8), ("cnn", 24), ("transformer", 45)])
def test_a_step_is_few_kernels_and_nothing_else(name, most):
    workload = WORKLOADS[name]()
    rows = 32 if most == 8 else 1  # the stand-in is slow

    def counts(steps):
        x, y = workload.x[: rows * steps], workload.y[: rows * steps]
        watched = ("kernels run", "cuGraphLaunch", "cuLaunchKernel", *COPIES, *WAITS)
        return counts_during(lambda: workload.model.fit(x, y, rows, verbose=0), *watched, *ALLOCATIONS)

    sk.memory.release()  # or what earlier tests left could make the pool trim itself between two counts
    counts(33), counts(33)
    short, long = counts(33), counts(97)
    more = {name: long[name] - short[name] for name in long}
    kernels = more.pop("kernels run") / 64
    print(f"{name}: {kernels} kernels a step")
    assert 1 <= kernels <= most
    assert more.pop("cuGraphLaunch") == 2
    assert more.pop("cuMemAlloc") <= 2  # the larger x and y
    assert more == dict.fromkeys(more, 0)


@pytest.mark.parametrize(("seconds", "replays"), [(1e9, 19), (0, 16)])
def test_steps_that_fill_no_group_are_replayed_one_by_one(seconds, replays, monkeypatch):
    """With no time for a round, each has one step, as when steps are slow."""
    monkeypatch.setattr(epochs, "_SLICE_SECONDS", seconds)
    x, y = labelled_rows(256 * 20)
    model, expected = classifier(), classifier()
    counts = counts_during(lambda: model.fit(x, y, 256, verbose=0), "cuGraphLaunch", "cuGraphInstantiate")
    assert counts == {"cuGraphLaunch": replays, "cuGraphInstantiate": 1}
    with sk.profile():  # which queues each launch of a single step
        monkeypatch.setattr(epochs, "_SLICE_SECONDS", 0)
        expected.fit(x, y, 256, verbose=0)
    assert_same_weights(model, expected)


@contextlib.contextmanager
def only_this_much_more(kibibytes):
    sk.memory.release()
    sk.memory.set_limit(sk.memory.stats().in_use + 1024 * kibibytes)
    yield
    sk.memory.set_limit("default")


@pytest.mark.parametrize("shuffle", [True, "batch", False])
def test_streamed_data_gives_the_bits_of_resident_data_in_the_order_of_the_cpu(shuffle, device):
    x, y = labelled_rows(8 * 70 + 3, 120)
    x = x.astype("float64")

    def trained():
        model = classifier("sgd", inputs=(120,))
        model.fit(x, y, batch_size=8, epochs=2, shuffle=shuffle, verbose=0)
        return model, model.predict(x, batch_size=8, verbose=0)

    resident = trained()
    with only_this_much_more(200):  # the data is 264 KiB as float32
        streamed = trained()
    assert_same_weights(resident[0], streamed[0])
    np.testing.assert_array_equal(resident[1], streamed[1])
    with sk.device("cpu"):
        np.testing.assert_allclose(trained()[1], resident[1], atol=1e-5)


def test_data_far_larger_than_the_card_streams():
    x, y = labelled_rows(1)
    model = classifier()
    model.fit(
        np.broadcast_to(x, (10**11, 6)),
        np.broadcast_to(y, (10**11,)),
        batch_size=32,
        steps_per_epoch=70,
        verbose=0,
    )
    assert int(model.optimizer.iterations) == 70


@pytest.mark.parametrize("spare_kibibytes", [10**5, 200])
def test_a_bad_label_deep_in_a_graph_stops_the_weights_at_the_step_before(spare_kibibytes, device):
    x, y = labelled_rows(800, 120)
    bad = y.copy()
    bad[300] = 3
    model, expected = classifier(inputs=(120,)), classifier(inputs=(120,))
    with only_this_much_more(spare_kibibytes), pytest.raises(sk.OutOfRangeError, match="label 3 in row 300 "):
        model.fit(x, bad, batch_size=8, verbose=0)
    assert 1 < int(model.optimizer.iterations) < 99
    expected.fit(x, y, batch_size=8, steps_per_epoch=int(model.optimizer.iterations), verbose=0)
    assert_same_weights(model, expected)


def test_batch_hooks_and_single_batches_match_the_graph(device):
    x, y = labelled_rows(4 * 40)
    replayed, hooked, stepped = classifier(), classifier(), classifier()
    losses = []
    history = replayed.fit(x, y, batch_size=4, shuffle=False, verbose=0).history
    hook = keras.callbacks.LambdaCallback(on_batch_end=lambda _, logs: losses.append(logs["loss"]))
    hooked.fit(x, y, batch_size=4, shuffle=False, verbose=0, callbacks=[hook])
    for i in range(0, 160, 4):
        stepped.train_on_batch(x[i : i + 4], y[i : i + 4])
    assert (len(losses), losses[-1]) == (40, history["loss"][0])
    assert_same_weights(replayed, hooked)
    assert_same_weights(replayed, stepped)


def test_cublas_runs_inside_a_graph():
    x = np.random.default_rng(0).normal(size=(64 * 33, 32768)).astype("float16")
    model = keras.Sequential([keras.Input((32768,)), keras.layers.Dense(64, use_bias=False)])
    model.predict(x[:64], 64, verbose=0)  # which has the library's trial
    found = []
    counts = counts_during(
        lambda: found.append(model.predict(x, 64, verbose=0)), "cublasLtMatmul", "cuGraphLaunch"
    )
    assert counts == {"cublasLtMatmul": 33, "cuGraphLaunch": 1}
    np.testing.assert_allclose(found[0], x @ model.get_weights()[0], atol=1e-4)


def test_weights_follow_fit_from_device_to_device():
    x, y = labelled_rows()
    with sk.device("cpu"):
        model, expected = classifier(), classifier()
        expected.fit(x, y, epochs=4, verbose=0)
    for name in ("cuda:1", "opencl:1", "cpu", "cuda:0"):
        with keras.device(name):
            model.fit(x, y, verbose=0)
        assert model.weights[0].value.device == name
    np.testing.assert_allclose(model.get_weights()[0], expected.get_weights()[0], atol=1e-5)


def test_threads_record_and_allocate_at_the_same_time():
    x, y = labelled_rows(4 * 70)
    models = [classifier() for _ in range(3)]
    threads = [threading.Thread(target=model.fit, args=(x, y, 4, 2, 0)) for model in models[1:]]
    for thread in threads:
        thread.start()
    models[0].fit(x, y, 4, 2, 0)
    for thread, model in zip(threads, models[1:], strict=True):
        thread.join()
        assert_same_weights(model, models[0])


def test_a_thread_that_borrows_memory_does_not_spoil_a_recording():
    x, y = labelled_rows(4 * 33)
    model, expected = classifier(), classifier()
    for each in (model, expected):
        each.fit(x, y, 4, verbose=0)
    shared, graphs = sk.ones(4) * 2, stand_in.count("cuGraphInstantiate")
    with ThreadPoolExecutor() as pool:
        for _ in range(8):
            training = pool.submit(model.fit, x, y, 4, verbose=0)
            while not training.done():
                sk.from_dlpack(shared)  # waits for the whole context
            training.result()
            expected.fit(x, y, 4, verbose=0)
    assert stand_in.count("cuGraphInstantiate") - graphs == 16
    assert_same_weights(model, expected)


@pytest.mark.parametrize(
    "function", ["cuLaunchKernel", "cuGraphInstantiate", "cuGraphLaunch", "cuMemHostAlloc"]
)
def test_a_driver_error_reaches_the_caller_and_training_can_go_on(function):
    x, y = labelled_rows(4 * 40)
    model = classifier()
    model.fit(x, y, batch_size=4, verbose=0)
    stand_in.fail(
        function, 701, after=20 if function == "cuLaunchKernel" else 0
    )  # the launch is being recorded
    with pytest.raises(RuntimeError, match=r"cuda:0 could not .*CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"):
        model.fit(x, y, batch_size=4, verbose=0)
    steps = int(model.optimizer.iterations)
    model.fit(x, y, batch_size=4, verbose=0)
    assert int(model.optimizer.iterations) == steps + 40
