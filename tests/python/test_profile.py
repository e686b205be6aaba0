"""Each fault here is made so large that no noise in the timing can hide it."""

import os
import subprocess
import sys
import threading
import time

import keras
import numpy as np
import pytest
from keras import layers, ops
from processes import run_python
from support import assert_same_weights, classifier, labelled_rows

import stoker as sk


def wide(units=512):
    body = [layers.Dense(units, "relu", name="first"), layers.Dense(units, name="second")]
    model = keras.Sequential([keras.Input((units,)), *body], name="net")
    model.compile("sgd", "mse")
    return model, np.random.default_rng(0).normal(size=(2048, units)).astype("float32")


def profiled(action):
    with sk.profile() as p:
        action()
    return p


def finding_of(kind, p):
    (finding,) = [finding for finding in p.findings if finding.kind == kind]
    assert [f.seconds for f in p.findings] == sorted((f.seconds for f in p.findings), reverse=True)
    assert 0 < finding.seconds <= p.seconds
    return finding


@pytest.fixture
def alone(monkeypatch):
    """As on a machine of so many cores that runs nothing else, whatever this one does.

    A second thread still lags while other tests hold its core, so findings on shared kernels need one core.
    """

    def pretend(cores):
        monkeypatch.setattr("stoker._profile.seconds_kept_waiting", dict)
        monkeypatch.setattr(sk._core, "usable_cores", lambda: cores)
        sk.configure(threads=cores)

    return pretend


def test_a_healthy_run_has_no_findings(alone):
    alone(cores=1)
    model, x = wide()
    p = profiled(lambda: model.fit(x, x, batch_size=256, epochs=10, verbose=0))
    assert p.findings == []
    assert "No findings" in str(p)


def test_a_run_adds_up(alone):
    alone(cores=2)
    model, x = wide()
    p = profiled(lambda: model.fit(x, x, batch_size=256, epochs=10, verbose=0))
    assert list(p.wall) == ["compute", "input", "copies", "Python", "compiling", "waiting"]
    assert min(p.wall.values()) > 0
    assert sum(p.wall.values()) == pytest.approx(p.seconds, rel=0.02)
    assert [row.name for row in p.rows] == ["main thread", "cpu worker 1"]
    assert all(0 < row.computing <= row.busy <= 1 for row in p.rows)

    product = 2 * 2048 * 512 * 512 * 10
    flops = {(layer.name, layer.direction): layer.flops / product for layer in p.layers}
    expected = {"first": (1, 1), "second": (1, 2)}  # the first has no input gradient
    for name, (forward, backward) in expected.items():
        assert flops[f"net/{name}", "forward"] == pytest.approx(forward, rel=0.02)
        assert flops[f"net/{name}", "backward"] == pytest.approx(backward, rel=0.02)
    assert all(layer.bytes > 0 for layer in p.layers[:4])
    for words in ("net/second", "backward", "GFLOP/s", "Measured peak of cpu", "cpu worker 1"):
        assert words in str(p)


def test_watching_does_not_change_a_run():
    model, expected = classifier(), classifier()
    profiled(lambda: model.fit(*labelled_rows(), verbose=0))
    expected.fit(*labelled_rows(), verbose=0)
    assert_same_weights(model, expected)


def test_a_slow_generator():
    def batches():
        while True:
            time.sleep(0.02)
            yield labelled_rows(32)

    p = profiled(lambda: classifier().fit(batches(), steps_per_epoch=20, shuffle=False, verbose=0))
    assert "for input, because the generator" in finding_of("slow input", p)
    assert p.wall["input"] > 0.3


def test_a_python_loop():
    model, batch = classifier(), labelled_rows(32)
    p = profiled(lambda: [model.train_on_batch(*batch) for _ in range(3000)])
    assert "train_on_batch 3,000 times" in finding_of("python loop", p)


def test_a_callback_with_batch_hooks():
    class Nosy(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            pass

    p = profiled(lambda: classifier().fit(*labelled_rows(100_000), callbacks=[Nosy()], verbose=0))
    assert "The callback Nosy has batch hooks" in finding_of("batch hooks", p)


def test_changing_shapes():
    batches = (labelled_rows(rows) for rows in range(20, 45))
    p = profiled(lambda: classifier().fit(batches, steps_per_epoch=25, shuffle=False, verbose=0))
    assert "25 different shapes" in finding_of("recompiling", p)


def test_an_eager_fallback():
    p = profiled(lambda: classifier(run_eagerly=True).fit(*labelled_rows(), verbose=0))
    assert "run_eagerly" in finding_of("eager fallback", p)


def test_a_host_fallback():
    model = keras.Sequential(
        [keras.Input((40, 40)), layers.Lambda(lambda x: ops.linalg.svd(x, compute_uv=False)), layers.Dense(1)]
    )
    p = profiled(lambda: model.predict(np.random.default_rng(0).normal(size=(3000, 40, 40)), verbose=0))
    assert finding_of("host fallback", p).startswith("svd took")


def test_a_batch_that_is_too_small(alone):
    alone(cores=1)
    model, x = wide()
    p = profiled(lambda: model.fit(x, x, batch_size=1, verbose=0))
    assert "A batch size of 1 is too small for cpu" in finding_of("small batch", p)


def test_idle_threads_and_why(alone):
    alone(cores=2)
    p = profiled(lambda: classifier().fit(*labelled_rows(400_000), verbose=0))
    assert "1.0 of 2 cores worked" in finding_of("idle threads", p)
    assert "too short to be worth sharing" in finding_of("idle threads", p)
    assert p.rows[1].busy == 0

    recurrent = keras.Sequential([keras.Input((2000, 2)), layers.LSTM(128, name="memory")], name="net")
    p = profiled(lambda: recurrent.predict(np.ones((40, 2000, 2)), batch_size=1, verbose=0))
    assert "(net/memory: recurrence) could not be split" in finding_of("idle threads", p)

    sk.configure(threads=1)
    model, x = wide()
    p = profiled(lambda: model.fit(x, x, batch_size=256, epochs=3, verbose=0))
    assert "the setting threads is 1" in finding_of("idle threads", p)


def test_an_oversubscribed_machine():
    model, x = wide()
    hogs = [
        subprocess.Popen([sys.executable, "-Sc", "while True: pass"])
        for _ in range(2 * len(os.sched_getaffinity(0)))
    ]
    try:
        p = profiled(lambda: model.fit(x, x, batch_size=256, epochs=5, verbose=0))
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
    assert "other work shares its" in finding_of("oversubscribed", p)


def test_a_long_run_keeps_every_total_and_a_bounded_timeline():
    model, (x, y) = classifier(), labelled_rows(200_000)
    p = profiled(lambda: model.fit(x, y, batch_size=1, verbose=0))
    recording = p._recording
    assert recording.stride > 1
    assert len(recording.main.intervals) < 2**15
    assert {total.runs for total in recording.kernels("cpu") if total.runs > 100} <= {200_000, 400_000}
    assert np.sum(recording.main.bins) / 1e9 == pytest.approx(p.seconds, rel=0.01)


def test_threads_that_come_and_go_share_a_row():
    def work():
        for _ in range(50):
            thread = threading.Thread(target=lambda: sk.array([1.0]) + 1)
            thread.start()
            thread.join()
            time.sleep(0.002)

    assert len(profiled(work).rows) < 10


def test_misuse():
    with sk.profile() as p:
        with pytest.raises(ValueError, match="being taken already"), sk.profile():
            pass
        with pytest.raises(RuntimeError, match="after its `with` block"):
            _ = p.findings
    assert p.findings == p.layers == []
    assert "No findings" in str(p)
    with pytest.raises(ValueError, match=r"as \.json or as \.html"):
        p.save("run.txt")


def test_the_command(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import sys, keras, numpy\n"
        "model = keras.Sequential([keras.layers.Dense(3, name='mine')])\n"
        "model.predict(numpy.ones((9, 2)))\n"
        "sys.exit(int(sys.argv[2]))\n"
    )
    code = "import sys, stoker._tools.cli; sys.exit(stoker._tools.cli.main())"
    result = run_python(
        code, "profile", "-o", tmp_path / "run.html", script, "--status", 3, check=False, KERAS_BACKEND=None
    )
    assert (result.returncode, "/mine" in result.stdout) == (3, True)
    assert "mine" in (tmp_path / "run.html").read_text()
    assert "no script" in run_python(code, "profile", tmp_path / "missing.py", check=False).stderr

    options = ["--compare", tmp_path / "run.html", "-o", tmp_path / "both.html", "-o", tmp_path / "new.json"]
    assert "the baseline. It took" in run_python(code, "profile", *options, script, "--status", 0).stdout
    assert '"baseline"' in (tmp_path / "both.html").read_text()
    assert "traceEvents" in (tmp_path / "new.json").read_text()
