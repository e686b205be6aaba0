"""When the native loop returns to Python, and when it does not."""

import signal
import sys
import threading

import keras
import numpy as np
import pytest
from support import assert_same_weights, classifier, labelled_rows

from stoker._keras.training import epochs

X, Y = labelled_rows()


class Recorder(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.events = []

    def on_train_batch_begin(self, batch, logs=None):
        self.events.append(("begin", batch, int(self.model.optimizer.iterations)))

    def on_batch_end(self, batch, logs=None):
        self.events.append(("end", batch, logs))

    def on_test_batch_end(self, batch, logs=None):
        self.events.append(("test", batch, logs))

    def on_predict_batch_end(self, batch, logs=None):
        self.events.append(("predict", batch, logs["outputs"]))


def test_batch_hooks_see_every_step_with_running_means():
    recorder, stepped = Recorder(), classifier()
    classifier().fit(X[:96], Y[:96], shuffle=False, verbose=0, callbacks=[recorder])
    each = [stepped.train_on_batch(X[i : i + 32], Y[i : i + 32]) for i in (0, 32, 64)]
    expected = []
    for i in range(3):
        loss, accuracy = np.mean(each[: i + 1], 0)
        expected += [("begin", i, i), ("end", i, pytest.approx({"loss": loss, "accuracy": accuracy}))]
    assert recorder.events == expected


def test_hooks_of_evaluate_and_predict():
    recorder, model = Recorder(), classifier()
    result = model.evaluate(X, Y, verbose=0, callbacks=[recorder], return_dict=True)
    predictions = model.predict(X, verbose=0, callbacks=[recorder])
    assert [event[:2] for event in recorder.events] == [
        (kind, i) for kind in ("test", "predict") for i in range(4)
    ]
    assert recorder.events[3][2] == result
    np.testing.assert_array_equal(np.concatenate([event[2] for event in recorder.events[4:]]), predictions)


def test_steps_per_execution_spaces_the_hooks_out():
    recorder = Recorder()
    classifier(steps_per_execution=4).fit(X, Y, batch_size=10, verbose=0, callbacks=[recorder])
    assert [event[1] for event in recorder.events] == [0, 3, 4, 7, 8, 11]


def test_a_hook_can_stop_training_and_change_the_rate_on_the_exact_step():
    model, expected = classifier(), classifier()

    def hook(batch, logs):
        model.optimizer.learning_rate = 0.0
        model.stop_training = batch == 2

    model.fit(
        X,
        Y,
        epochs=5,
        shuffle=False,
        verbose=0,
        callbacks=[keras.callbacks.LambdaCallback(on_batch_end=hook)],
    )
    expected.train_on_batch(X[:32], Y[:32])
    assert int(model.optimizer.iterations) == 3
    np.testing.assert_array_equal(model.get_weights()[0], expected.get_weights()[0])


@pytest.mark.parametrize("verbose", [0, 1])
def test_no_python_runs_between_steps(verbose, monkeypatch):
    monkeypatch.setattr(epochs, "_SLICE_SECONDS", 1e9)  # so that the count does not depend on the clock

    def python_calls(rows):
        x, y = labelled_rows(rows)
        calls = []
        sys.setprofile(lambda frame, event, _: calls.append(event))
        model.fit(x, y, verbose=verbose, callbacks=[keras.callbacks.EarlyStopping("loss")])
        sys.setprofile(None)
        return len(calls)

    model = classifier()
    python_calls(64)
    assert python_calls(32 * 5000) - python_calls(64) < 500


def test_the_progress_bar_is_drawn_during_the_epoch(monkeypatch, capsys):
    monkeypatch.setattr(epochs, "_SLICE_SECONDS", 0)
    bar = keras.callbacks.ProgbarLogger()
    hurry = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: setattr(bar.progbar, "interval", 0))
    classifier().fit(X, Y, callbacks=[bar, hurry])
    drawn = capsys.readouterr().out
    assert all(f"{step}/4" in drawn for step in (1, 2, 3, 4))
    assert drawn.count("loss: ") == 5


def test_other_threads_run_meanwhile_and_ctrl_c_leaves_whole_weights():
    x, y = np.broadcast_to(X[:1], (10**10, 6)), np.broadcast_to(Y[:1], (10**10,))
    model, expected = classifier(), classifier()
    model.fit(x[:32], y[:32], verbose=0)

    def interrupt_once_under_way():
        while int(model.optimizer.iterations) < 100:
            pass
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt_once_under_way, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, y, verbose=0)
    rows = 32 * int(model.optimizer.iterations)
    expected.fit(x[:rows], y[:rows], verbose=0)
    assert_same_weights(model, expected)


def test_the_gil_is_released_while_steps_run(monkeypatch):
    # With no forced switches and one slice, the other thread can run only if the engine lets go.
    monkeypatch.setattr(epochs, "_SLICE_SECONDS", 1e9)
    x, y = np.broadcast_to(X[:1], (32 * 100000, 6)), np.broadcast_to(Y[:1], (32 * 100000,))
    model = classifier()
    model.fit(x[:32], y[:32], verbose=0)
    main, finished, seen = threading.get_ident(), threading.Event(), set()

    def watch():
        while not finished.wait(0.001):
            seen.add(sys._current_frames()[main].f_code.co_qualname)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    threading.Thread(target=watch).start()
    try:
        model.fit(x, y, verbose=0)
    finally:
        finished.set()
        sys.setswitchinterval(interval)
    assert "ArraySource.run_natively" in seen


@pytest.mark.parametrize("every", [1, 7, 10, 23])
def test_savers_fire_on_the_exact_step_from_the_native_loop(every, monkeypatch, tmp_path):
    monkeypatch.setattr(epochs, "_SLICE_SECONDS", 1e9)
    model, saves, runs = classifier(), {"checkpoint": [], "backup": []}, []
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "model.keras", save_freq=every)
    backup = keras.callbacks.BackupAndRestore(str(tmp_path / "backup"), save_freq=25)
    checkpoint._save_model = lambda **_: saves["checkpoint"].append(int(model.optimizer.iterations))
    backup._save_model = lambda: saves["backup"].append(int(model.optimizer.iterations))
    monkeypatch.setattr(epochs, "_logs", lambda *args, logs=epochs._logs: runs.append(1) or logs(*args))
    model.fit(X, Y, batch_size=2, epochs=3, verbose=0, callbacks=[checkpoint, backup])
    assert saves == {"checkpoint": list(range(every, 151, every)), "backup": list(range(25, 151, 25))}
    assert len(runs) == len({*saves["checkpoint"], *saves["backup"], 1, 51, 101})


def test_epoch_callbacks_keep_the_native_loop_and_a_new_rate_compiles_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(epochs, "_SLICE_SECONDS", 1e9)
    model, runs, traces = classifier(), [], []
    monkeypatch.setattr(epochs, "_logs", lambda *args, logs=epochs._logs: runs.append(1) or logs(*args))
    model.train_step = lambda data, step=model.train_step: traces.append(1) or step(data)
    callbacks = [
        keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras"),
        keras.callbacks.BackupAndRestore(str(tmp_path / "backup")),
        keras.callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=1, min_delta=9),
        keras.callbacks.EarlyStopping("loss", patience=3, min_delta=9),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    history = model.fit(X, Y, batch_size=2, epochs=9, verbose=0, callbacks=callbacks).history
    assert history["learning_rate"] == pytest.approx([1e-3, 1e-3, 5e-4, 2.5e-4])
    assert (len(runs), len(traces)) == (2 * 4, 1)
    assert int(keras.saving.load_model(tmp_path / "3.keras").optimizer.iterations) == 150
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 5
