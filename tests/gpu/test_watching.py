import time

import keras
import pytest
import stand_in
from support import assert_same_weights, classifier, labelled_rows
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import stoker as sk
from stoker._keras.training import epochs
from stoker._profile.timeline import Timeline


@pytest.fixture(autouse=True)
def _whole_epochs(monkeypatch):
    monkeypatch.setattr(epochs, "_SLICE_SECONDS", 1e9)


def test_a_profile_has_the_devices_own_times(device):
    model, expected, data = classifier(), classifier(), labelled_rows(32 * 70)
    sk.synchronize()  # the initialisers' kernels are still queued
    kernels, graphs = stand_in.count("kernels run"), stand_in.count("cuGraphLaunch")
    with sk.profile() as p:
        time.sleep(0.5)  # an interval in which the device has nothing to do
        model.fit(*data, verbose=0)
        # Counted here, since the end of a profile runs kernels of its own to measure the device's peak.
        kernels, graphs = stand_in.count("kernels run") - kernels, stand_in.count("cuGraphLaunch") - graphs
    rows = {row.name: row for row in p.rows}
    assert {"main thread", f"{device} stream 0", f"{device} copy stream"} == set(rows)
    if device == "cuda:0":
        # By the stand-in's clock, a kernel takes a millisecond.
        assert rows["cuda:0 stream 0"].busy * p.seconds == pytest.approx(kernels / 1000)
        assert graphs > 0
    forward = next(t for t in p.layers if t.name.endswith(model.layers[1].name) and t.direction == "forward")
    assert (forward.device, forward.flops) == (device, pytest.approx(2 * 32 * 70 * 16 * 7, rel=0.1))
    intervals = list(Timeline(p._recording).of(p._recording.rows[-1]))
    assert intervals[0].label.startswith("waiting for work: the main thread is ")
    expected.fit(*data, verbose=0)
    assert_same_weights(model, expected)


def test_a_step_that_the_host_steers_is_a_finding():
    def grown(x):
        return keras.ops.while_loop(lambda v: keras.ops.sum(abs(v)) < 1e9, lambda v: 2 * v, x[:, 0])

    model = keras.Sequential([keras.Input((30, 2)), keras.layers.Lambda(grown, output_shape=(2,))])
    x = labelled_rows(320, 60)[0].reshape(-1, 30, 2)
    # The warning comes once for each device, and no other test steers on this one.
    with sk.device("opencl:2"), pytest.warns(sk.PerformanceWarning, match="which the host steers"):
        model.predict(x, verbose=0)
    with sk.device("opencl:2"), sk.profile() as p:
        model.predict(x, verbose=0)
    assert p._recording.main.seconds_of(lambda site: site.name == "the host, which steers while") > 0


def test_each_steps_logs_collect_on_the_device(device, tmp_path):
    data, losses = labelled_rows(32 * 70), []
    hook = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: losses.append(logs["loss"]))
    classifier().fit(*data, callbacks=[hook], verbose=0)
    reads = stand_in.count("cuMemcpyDtoHAsync")
    groups = sk.summary.Group(logs=True), sk.summary.Group(50, gradients=True)
    classifier().fit(*data, callbacks=[sk.callbacks.Summaries(tmp_path, *groups)], verbose=0)
    assert stand_in.count("cuMemcpyDtoHAsync") - reads < 70
    assert [event.value for event in EventAccumulator(str(tmp_path)).Reload().Scalars("loss")] == losses
