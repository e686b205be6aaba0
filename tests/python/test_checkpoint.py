import errno
import hashlib
import json
import os
import shutil
import signal
from pathlib import Path

import keras
import numpy as np
import pytest
import window_support
from keras import layers
from processes import run_python
from resume_support import Crash, CrashError, X, Y, check_resumes, network, usual_callbacks
from support import assert_same_weights

import stoker as sk

Checkpoint = sk.callbacks.Checkpoint
VERSION_1 = Path(__file__).parent / "fixtures" / "checkpoint-v1"


def saved(folder):
    return sorted(int(path.name[5:]) for path in folder.glob("step-*[0-9]"))


def train(folder, epochs=3, model=None, more=(), **options):
    model = model or network()
    model.fit(X, Y, epochs=epochs, callbacks=[Checkpoint(folder, **options), *more], verbose=0)
    return model


@pytest.mark.parametrize(
    ("compiled", "fitted"),
    [
        ({}, {}),
        ({}, {"steps_per_epoch": 2, "epochs": 10}),
        ({}, {"every": None}),
        ({}, {"shuffle": "batch", "verbose": 1}),
        ({"run_eagerly": True}, {}),
        ({"steps_per_execution": 3}, {"crashes": (2, 2)}),
    ],
    ids=str,
)
def test_arrays_resume_exactly(compiled, fitted, tmp_path):
    options = {"batch_size": 24, "validation_split": 0.1, **fitted}
    check_resumes(tmp_path, lambda: (network(**compiled), (X, Y)), **options)


def test_mixed_precision_accumulation_and_averages_resume(tmp_path):
    def make():
        keras.config.set_dtype_policy("mixed_float16")
        try:
            optimizer = keras.optimizers.AdamW(use_ema=True, gradient_accumulation_steps=3)
            return network(optimizer=optimizer), (X, Y)
        finally:
            keras.config.set_dtype_policy("float32")

    check_resumes(tmp_path, make, validation_data=(X, Y))


def test_a_run_that_had_no_seed_resumes(tmp_path):
    with pytest.raises(CrashError):
        train(tmp_path / "a", every=1, more=[Crash(6)])
    assert_same_weights(train(tmp_path / "a", model=network(seed=77)), train(tmp_path / "b"))


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "seed": 3}, {"stateful": True}], ids=str)
def test_windows_resume_exactly(options, tmp_path):
    def make():
        data = (window_support.X, window_support.Y)
        windows = sk.data.Windows(*data, length=4, groups=window_support.DAY, batch_size=3, **options)
        return window_support.recurrent(lanes=3 if "stateful" in options else None), (windows,)

    held_out = (window_support.X[:12].reshape(3, 4, 3), window_support.Y[:3])
    check_resumes(tmp_path, make, (5, 30, 4), validation_data=held_out)


class Reshuffled(keras.utils.PyDataset):
    reads = 0

    def __init__(self, seed=0, noise=0.0, **options):
        super().__init__(**options)
        self.order, self.random, self.noise = np.arange(100), np.random.default_rng(seed), noise

    def __len__(self):
        return 4

    def __getitem__(self, index):
        Reshuffled.reads += 1
        rows = self.order[25 * index :][:25]
        return X[rows] + (self.noise and np.random.normal(0, self.noise, (25, 6))), Y[rows]

    def on_epoch_end(self):
        self.random.shuffle(self.order)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ({}, {}),
        ({"noise": 0.1}, {}),
        ({}, {"steps_per_epoch": 2, "epochs": 10}),
        ({"workers": 2}, {"shuffle": False}),
    ],
    ids=str,
)
def test_a_py_dataset_resumes_exactly(data, options, tmp_path):
    check_resumes(tmp_path, lambda: (network(), (Reshuffled(**data),)), validation_data=(X, Y), **options)


def test_earlier_epochs_are_not_read_again_and_other_batches_are_noticed(tmp_path):
    network().fit(Reshuffled(), epochs=20, callbacks=[Checkpoint(tmp_path)], verbose=0)
    Reshuffled.reads = 0
    with pytest.warns(RuntimeWarning, match="gives other batches"):
        network().fit(Reshuffled(seed=1), epochs=21, callbacks=[Checkpoint(tmp_path)], verbose=0)
    assert Reshuffled.reads < 12


def test_a_generator_gets_a_warning_and_the_right_number_of_steps(tmp_path):
    def fit(*more):
        batches = ((X[:10], Y[:10]) for _ in range(99))
        model, callbacks = network(), [Checkpoint(tmp_path, 2), *more]
        with pytest.warns(RuntimeWarning, match="cannot bring a generator"):
            model.fit(batches, epochs=3, steps_per_epoch=5, shuffle=False, callbacks=callbacks, verbose=0)
        return model

    with pytest.raises(CrashError):
        fit(Crash(9))
    assert int(fit().optimizer.iterations) == 15


class Pair(keras.Model):
    """Its layers and optimizers are built by its first step."""

    def __init__(self, outsider):
        super().__init__()
        self.parts = [layers.Dense(3), layers.Dense(6)]
        self.steppers = {"a": keras.optimizers.Adam(), "b": keras.optimizers.RMSprop()}
        self.count = lambda: outsider.assign_add(0.1)

    def train_step(self, data):
        noisy = data + keras.random.normal(data.shape) * self.count()
        with sk.GradientTape(persistent=True) as tape:
            loss = keras.ops.mean((self.parts[1](self.parts[0](noisy)) - data) ** 2)
        for part, stepper in zip(self.parts, self.steppers.values(), strict=True):
            stepper.apply(tape.gradient(loss, part.trainable_weights), part.trainable_weights)
        return {"val_loss": loss}


def test_a_step_of_ones_own_resumes_with_its_optimizers_and_any_variable_that_it_assigns(tmp_path):
    def make():
        keras.utils.set_random_seed(0)
        model = Pair(keras.Variable(0.0))
        model.compile("sgd")
        return model, (X,)

    check_resumes(tmp_path, make)


def test_savers_summaries_and_callbacks_of_ones_own_carry_on(tmp_path):
    class Counting(keras.callbacks.Callback):
        total = 0

        def on_epoch_end(self, epoch, logs=None):
            self.total += 1

        def get_checkpoint_state(self):
            return {"total": np.int64(self.total)}

        def set_checkpoint_state(self, state):
            self.total = state["total"]

    def fit(*more):
        files = keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}-{batch}.keras", save_freq=5)
        watching = [counting := Counting(), summaries := sk.callbacks.Summaries(tmp_path / "logs"), files]
        train(tmp_path / "run", 4, every=7, more=[*watching, *more])
        return counting.total, summaries._step

    with pytest.raises(CrashError):
        fit(Crash(9))
    assert fit() == (4, 16)
    assert sorted(path.stem for path in tmp_path.glob("*.keras")) == ["2-1", "3-2", "4-3"]


def test_it_saves_on_the_exact_steps_and_a_finished_run_can_go_further(tmp_path, capsys):
    finished = train(tmp_path / "a", every=5, keep=9)
    assert saved(tmp_path / "a") == [5, 10, 12]
    assert_same_weights(train(tmp_path / "a"), finished)
    assert "step-0000000012: epoch 3, step 4" in capsys.readouterr().out
    assert_same_weights(train(tmp_path / "a", 5), train(tmp_path / "b", 5))
    assert saved(tmp_path / "a") == [16, 20]
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert finished.fit(X, Y, verbose=0).epoch == [0]


@pytest.mark.parametrize("name", ["state.json", "arrays.npz", "model.weights.h5", "SHA256SUMS"])
@pytest.mark.parametrize("harm", ["flip", "cut", "empty", "delete"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(name, harm, tmp_path):
    expected = train(tmp_path)
    file = tmp_path / "step-0000000012" / name
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= harm == "flip"
    file.write_bytes({"cut": content[:-9], "empty": b""}.get(harm, content))
    if harm == "delete":
        file.unlink()
    with pytest.warns(RuntimeWarning, match=r"0012 is damaged: .* Going back to step-0000000008"):
        assert_same_weights(train(tmp_path), expected)
    assert saved(tmp_path) == [8, 12]


def test_a_full_disk_costs_one_warning_and_no_checkpoint(tmp_path, monkeypatch):
    train(tmp_path / "a", 1)

    def refuse(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", refuse)
        with pytest.warns(RuntimeWarning, match="No space left.*resume from step-0000000004") as warned:
            finished = train(tmp_path / "a", 4)
    assert len(warned) == 1
    assert sorted(os.listdir(tmp_path / "a")) == [".lock", "step-0000000004"]
    assert_same_weights(train(tmp_path / "a", 4), finished)


def test_what_does_not_fit_is_refused_and_nothing_is_lost(tmp_path):
    train(tmp_path, keep=1)
    other = network(optimizer="sgd")
    before = other.get_weights()
    with pytest.raises(ValueError, match=r"Cannot resume .* variables for the optimizers"):
        train(tmp_path, model=other)
    np.testing.assert_equal(other.get_weights(), before)
    with pytest.raises(ValueError, match=r"samples=100, batch_size=32.* given samples=100, batch_size=9"):
        network().fit(X, Y, 9, epochs=3, callbacks=[Checkpoint(tmp_path)], verbose=0)
    with pytest.raises(ValueError, match="from epoch 3, but epochs is 2"):
        train(tmp_path, 2)
    with pytest.raises(ValueError, match="no BackupAndRestore"):
        train(tmp_path, more=[keras.callbacks.BackupAndRestore(tmp_path / "backup")])
    with pytest.raises(ValueError, match="every is 0"):
        Checkpoint(tmp_path, 0)

    state, sums = (tmp_path / "step-0000000012" / name for name in ("state.json", "SHA256SUMS"))
    old, new = state.read_bytes(), json.dumps({"version": 2}).encode()
    state.write_bytes(new)
    with pytest.raises(ValueError, match="No whole one is left"):
        train(tmp_path)
    sums.write_text(sums.read_text().replace(*(hashlib.sha256(text).hexdigest() for text in (old, new))))
    with pytest.raises(ValueError, match=r"version 2.* Upgrade Stoker"):
        train(tmp_path)
    assert saved(tmp_path) == [12]


def test_a_second_process_is_kept_out_of_the_folder(tmp_path):
    errors = []
    code = (
        "import pathlib, sys, stoker._keras.callbacks.checkpoint_folder as c; "
        "c.CheckpointFolder(pathlib.Path(sys.argv[1]))"
    )

    def intrude(epoch, logs):
        errors.append(run_python(f"{code}.acquire()", tmp_path, check=False).stderr)

    train(tmp_path, 1, more=[keras.callbacks.LambdaCallback(on_epoch_end=intrude)])
    assert "Another process is saving checkpoints" in errors[0]


def test_the_weights_open_in_stock_keras(tmp_path):
    expected = train(tmp_path).predict(X[:2], verbose=0)
    code = """
        import sys, keras, numpy as np
        from keras import layers
        hidden = [layers.Dense(16, "relu"), layers.BatchNormalization(), layers.Dropout(0.3)]
        model = keras.Sequential([keras.Input((6,)), *hidden, layers.Dense(3, "softmax")])
        model.load_weights(sys.argv[1])
        assert "stoker" not in sys.modules
        print(model.predict(np.array(eval(sys.argv[2])), verbose=0).tolist())
    """
    file = tmp_path / "step-0000000012" / "model.weights.h5"
    printed = run_python(code, file, X[:2].tolist(), KERAS_BACKEND="jax").stdout
    np.testing.assert_allclose(json.loads(printed), expected, atol=1e-6)


def test_a_checkpoint_of_version_1_resumes(tmp_path):
    """The fixture is step 10 of this very run, with `every=5`. Never make it again."""
    shutil.copytree(VERSION_1, tmp_path / "old")

    def fit(name, seed):
        model = network(seed)
        callbacks = [*usual_callbacks(tmp_path / name), Checkpoint(tmp_path / name, 5)]
        return model, model.fit(X, Y, epochs=4, validation_data=(X, Y), callbacks=callbacks, verbose=0)

    (resumed, history), (whole, expected) = fit("old", 99), fit("new", 1)
    # Another processor rounds otherwise.
    for name, values in expected.history.items():
        np.testing.assert_allclose(history.history[name], values, rtol=1e-3)
    for ours, theirs in zip(resumed.get_weights(), whole.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert len((tmp_path / "old.csv").read_text().splitlines()) == 5
