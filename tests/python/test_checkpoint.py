import contextlib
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
from fixture_dropout import dropout_of_the_fixtures
from keras import layers
from processes import run_python
from resume_support import Crash, CrashError, X, Y, check_resumes, network, usual_callbacks
from support import assert_same_weights

import stoker as sk

Checkpoint = sk.callbacks.Checkpoint
FIXTURES = Path(__file__).parent / "fixtures"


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


def test_a_generator_goes_on_from_where_it_was(tmp_path):
    def batches():
        while True:
            rows = np.random.randint(100, size=10)
            yield X[rows], Y[rows]

    check_resumes(
        tmp_path, lambda: (network(), (batches(),)), steps_per_epoch=4, shuffle=False, validation_data=(X, Y)
    )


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


def weights_in(folder):
    loaded = keras.models.clone_model(network())
    loaded.optimizer = None
    loaded.load_weights(max(folder.glob("step-*")) / "model.weights.h5")
    return loaded.get_weights()


def stop_at(step):
    stopper = keras.callbacks.Callback()
    stopper.on_train_batch_end = lambda *_, **__: setattr(
        stopper.model, "stop_training", int(stopper.model.optimizer.iterations) == step
    )
    return stopper


@pytest.mark.parametrize("every", [None, 5])
@pytest.mark.parametrize(
    ("averages", "more"),
    [
        (True, list),
        (True, lambda: [keras.callbacks.SwapEMAWeights(swap_on_epoch=True)]),
        (False, lambda: [keras.callbacks.EarlyStopping("loss", 9, patience=1, restore_best_weights=True)]),
        (False, lambda: [stop_at(7)]),
    ],
)
def test_the_last_weights_file_holds_what_fit_ended_with(averages, more, every, tmp_path):
    def fit(name, epochs, more):
        model = network(optimizer=keras.optimizers.Adam(use_ema=averages))
        return train(tmp_path / name, epochs, model, more(), every=every)

    np.testing.assert_equal(fit("a", 3, more).get_weights(), weights_in(tmp_path / "a"))
    assert_same_weights(fit("a", 4, list), fit("b", 4, list))


def test_a_checkpoint_outlives_a_crash_while_it_is_replaced(tmp_path):
    train(tmp_path / "a", keep=1)
    (last := tmp_path / "a" / "step-0000000012").rename(last.with_suffix(".replaced"))
    assert_same_weights(train(tmp_path / "a", model=network(seed=9)), train(tmp_path / "b"))


def test_a_run_that_is_stopped_for_diverging_keeps_its_last_good_checkpoint(tmp_path):
    model = network()
    spoil = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, _: epoch and model.weights[-1].assign([np.nan] * 3)
    )
    train(tmp_path, model=model, more=[spoil, keras.callbacks.TerminateOnNaN()], keep=1)
    assert saved(tmp_path) == [4]


def test_initial_epoch_skips_nothing_after_a_run_of_one_epoch(tmp_path):
    model = train(tmp_path / "a", 1)
    model.fit(X, Y, initial_epoch=1, epochs=3, callbacks=[Checkpoint(tmp_path / "a")], verbose=0)
    assert_same_weights(model, train(tmp_path / "b"))


class Shifted(layers.Layer):
    """Keeps one number outside its weights, and another that it works out from them."""

    def __init__(self, sample):
        super().__init__()
        self.shift = self.add_weight((), keras.initializers.Constant(sample.mean()), trainable=False)
        self.cached, self.spread = float(self.shift), float(sample.std())

    def call(self, x):
        return (x - self.cached) / self.spread

    def save_own_variables(self, store):
        super().save_own_variables(store)
        store["spread"] = self.spread

    def load_own_variables(self, store):
        self.shift.assign(store["0"])
        self.cached, self.spread = float(self.shift), float(store["spread"][...])


def normalization(sample):
    (layer := layers.Normalization()).adapt(sample)
    return layer


@pytest.mark.parametrize("first_layer", [normalization, Shifted])
def test_layers_compute_with_the_restored_statistics(first_layer, tmp_path):
    def fit(name, sample, epochs):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((6,)), first_layer(sample), layers.Dense(3, "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy")
        return train(tmp_path / name, epochs, model)

    fit("cut", X, 1)
    resumed, whole = fit("cut", X[:8], 3), fit("whole", X, 3)
    assert_same_weights(resumed, whole)
    np.testing.assert_array_equal(resumed.predict(X, verbose=0), whole.predict(X, verbose=0))


@pytest.mark.parametrize("crash", [None, 7, 15])
@pytest.mark.parametrize("has_later_stage", [False, True])
def test_a_log_that_is_appended_to_gets_each_row_once(crash, has_later_stage, tmp_path):
    def stage(name, *more, epochs=4, seed=1, log="log.csv"):
        logger = keras.callbacks.CSVLogger(tmp_path / log, append=True)
        try:
            train(tmp_path / name, epochs, network(seed), [logger, *more], every=3 if crash == 7 else 9)
        finally:
            logger.csv_file.close()
        return (tmp_path / log).read_text().splitlines()

    with pytest.raises(CrashError) if crash else contextlib.nullcontext():
        stage("a", Crash(crash - 1 if crash else -1))
    if has_later_stage:
        stage("b", epochs=2, seed=2)
    before = (tmp_path / "log.csv").read_text().splitlines()
    after = stage("a")
    assert after[: len(before)] == before
    assert after[len(before) :] == [row for row in stage("whole", log="whole.csv") if row not in before]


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
    with pytest.raises(ValueError, match=r"Cannot resume .* optimizer was Adam, and is now SGD"):
        train(tmp_path, model=other)
    np.testing.assert_equal(other.get_weights(), before)
    with pytest.raises(ValueError, match=r"batch_size.* was 32, and is now 9"):
        network().fit(X, Y, 9, epochs=3, callbacks=[Checkpoint(tmp_path)], verbose=0)
    with pytest.raises(ValueError, match="from epoch 3, but epochs is 2"):
        train(tmp_path, 2)
    with pytest.raises(ValueError, match="no BackupAndRestore"):
        train(tmp_path, more=[keras.callbacks.BackupAndRestore(tmp_path / "backup")])
    with pytest.raises(ValueError, match="every is 0"):
        Checkpoint(tmp_path, 0)

    state, sums = (tmp_path / "step-0000000012" / name for name in ("state.json", "SHA256SUMS"))
    old, new = state.read_bytes(), json.dumps({"version": 3}).encode()
    state.write_bytes(new)
    with pytest.raises(ValueError, match="No whole one is left"):
        train(tmp_path)
    sums.write_text(sums.read_text().replace(*(hashlib.sha256(text).hexdigest() for text in (old, new))))
    with pytest.raises(ValueError, match=r"version 3.* Upgrade Stoker"):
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


@pytest.mark.parametrize("version", [1, 2])
@dropout_of_the_fixtures()
def test_a_checkpoint_of_each_version_resumes(version, tmp_path):
    """Each fixture is step 10 of this very run, with `every=5`. Never make one again."""
    shutil.copytree(FIXTURES / f"checkpoint-v{version}", tmp_path / "old")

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
