"""A checkpoint resumes its own run, and refuses any other."""

import argparse
import time

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers, ops
from processes import run_python
from support import assert_same_weights

import stoker as sk
from stoker._keras.callbacks.fingerprint import difference, fingerprint
from stoker._keras.feeding.sampling import sampled_rows

X = np.random.default_rng(0).normal(size=(60, 4)).astype("float32")
Y = X[:, :1] * 2
REFUSED = r"of another run: .*{}.* a folder of its own"


def build(activation="tanh", rate=0.1, join=ops.add, middle=layers.Identity, **compiled):
    inputs = keras.Input((4,))
    hidden = layers.Dropout(rate)(layers.Dense(4, activation)(inputs))
    model = keras.Model(inputs, layers.Dense(1)(middle()(join(hidden, inputs))))
    model.compile(**{"optimizer": "sgd", "loss": {model.output_names[0]: "mse"}, **compiled})
    return model


def fit(folder, model=None, verify=True, more=(), **options):
    model = model or build()
    callbacks = [*more, sk.callbacks.Checkpoint(folder, verify=verify)]
    model.fit(**{"x": X, "y": Y, "epochs": 2, "verbose": 0, **options}, callbacks=callbacks)
    return model


def power_loss(power):
    return lambda y, p: ops.abs(y - p) ** power


class Scaled(layers.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def call(self, x):
        return x * self.factor


def loss_from_options(power):
    options = argparse.Namespace(power=power, started=time.perf_counter())
    return lambda y, p: ops.abs(y - p) ** options.power


def schedule(steps):
    return keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, steps))


def discretization(last):
    def make():
        inputs = keras.Input((4,))
        return keras.Model(inputs, inputs + ops.cast(layers.Discretization([0.0, last])(inputs), "float32"))

    return make


MODELS = {
    "activation": lambda i: {"activation": ["tanh", "relu"][i]},
    "rate": lambda i: {"rate": [0.1, 0.2][i]},
    "Add": lambda i: {"join": [ops.add, ops.multiply][i]},
    "calls": lambda i: {"join": [ops.subtract, lambda a, b: ops.subtract(b, a)][i]},
    "code": lambda i: {"middle": lambda: layers.Lambda([lambda x: ops.sin(x), lambda x: ops.cos(x)][i])},
    "factor": lambda i: {"middle": lambda: Scaled(i + 1)},
    "bin_boundaries": lambda i: {"middle": discretization(i + 1.0)},
    "trainable": lambda i: {"middle": lambda: layers.BatchNormalization(trainable=not i)},
    "l2": lambda i: {"middle": lambda: layers.Dense(4, kernel_regularizer=keras.regularizers.L2(i + 0.5))},
    "DTypePolicy|float16": lambda i: {
        "middle": lambda: layers.Dense(4, dtype=["float32", "mixed_float16"][i])
    },
    "mae": lambda i: {"loss": ["mse", "mae"][i]},
    "delta": lambda i: {"loss": keras.losses.Huber(i + 1.0)},
    "power": lambda i: {"loss": power_loss(i + 1)},
    "options.power": lambda i: {"loss": loss_from_options(i + 1)},
    "initializer": lambda i: {"middle": lambda: layers.Dense(4, kernel_initializer=["he_normal", "ones"][i])},
    "loss_weights": lambda i: {"loss_weights": [i + 1.0]},
    "metrics": lambda i: {"metrics": [["mae"], ["mse"]][i]},
    "AdamW": lambda i: {"optimizer": ["adam", "adamw"][i]},
    "learning_rate was 0.1, and is now 0.01": lambda i: {"optimizer": keras.optimizers.SGD([0.1, 0.01][i])},
    "clipnorm": lambda i: {"optimizer": keras.optimizers.SGD(clipnorm=i + 1.0)},
    "decay_steps": lambda i: {"optimizer": schedule(i + 5)},
    "inner_optimizer": lambda i: {"optimizer": keras.optimizers.LossScaleOptimizer(schedule(i + 5))},
}


@pytest.mark.parametrize("words", MODELS)
def test_another_model_or_compile_setting_is_refused(words, tmp_path):
    first = fit(tmp_path, build(**MODELS[words](0)))
    other = build(**MODELS[words](1))
    before = other.get_weights()
    with pytest.raises(ValueError, match=REFUSED.format(f"({words})")):
        fit(tmp_path, other)
    np.testing.assert_equal(other.get_weights(), before)
    # It has other names and initial weights.
    assert_same_weights(fit(tmp_path, build(**MODELS[words](0))), first)


class Rows(keras.utils.PyDataset):
    def __init__(self, rows):
        super().__init__()
        self.rows, self.reads = rows, 0

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.reads += 1
        return X[self.rows[10 * index :][:10]], Y[self.rows[10 * index :][:10]]


class Private(Rows):
    def __init__(self, rows):
        super().__init__(None)
        self._pairs = [(X[row], Y[row]) for row in np.tile(rows, 2)]
        self.made_at = time.perf_counter()

    def __getitem__(self, index):
        return tuple(map(np.stack, zip(*self._pairs[10 * index :][:10], strict=True)))


def batches(rows):
    while True:
        yield from ((X[part], Y[part]) for part in rows.reshape(4, 10))


def fold(i):
    """The first and the last batch are the same in each."""
    return np.r_[:10, 10 + 20 * i : 30 + 20 * i, 50:60]


DATA = {
    "rows": lambda i: {"x": X[fold(i)], "y": Y[fold(i)]},
    "one target": lambda i: {"y": Y + i * (np.arange(60) == 31)[:, None]},
    "weights": lambda i: {"sample_weight": 1.0 * (np.arange(60) % 3 != i)},
    "class_weight": lambda i: {"class_weight": {0: i + 2.0}},
    "validation": lambda i: {"validation_data": (X[i::2], Y[i::2])},
    "validation or none": lambda i: {"validation_data": (X, Y) if i else None},
    "validation batches": lambda i: {"validation_data": Rows(fold(i))},
    "split": lambda i: {"validation_split": [0.2, 0.3][i]},
    "shuffle": lambda i: {"shuffle": bool(i)},
    "windows": lambda i: {"x": sk.data.Windows(X[:, 0], Y + i, length=4), "y": None},
    "PyDataset": lambda i: {"x": Rows(fold(i)), "y": None, "shuffle": False},
    "list of pairs": lambda i: {"x": Private(fold(i)), "y": None, "shuffle": False},
    "generator": lambda i: {"x": batches(fold(i)), "y": None, "steps_per_epoch": 4, "shuffle": False},
}


@pytest.mark.parametrize("kind", DATA)
def test_other_data_is_refused(kind, tmp_path):
    first = fit(tmp_path, **DATA[kind](0))
    with pytest.raises(ValueError, match=REFUSED.format("(data|class_weight)")):
        fit(tmp_path, **DATA[kind](1))
    assert_same_weights(fit(tmp_path, **DATA[kind](0)), first)


def test_the_same_data_kept_in_another_way_resumes(tmp_path):
    first = fit(tmp_path)
    assert_same_weights(fit(tmp_path, x=pd.DataFrame(X.astype("float64")), y=Y.tolist()), first)


def test_the_sample_is_bounded_and_meets_every_fold():
    for rows in (5 << 16, 10**12):
        sample = sampled_rows(rows, 1)
        assert (len(sample), sample[0], sample[-1]) == (1 << 16, 0, rows - 1)
        assert set(sample % 5) == set(range(5))
    assert len(sampled_rows(10**6, 224 * 224 * 3)) == 16


def test_under_another_keras_the_settings_still_count_but_not_the_graph():
    def described(rate):
        x = keras.Input((2,))
        return fingerprint(keras.Model(x, keras.layers.Dropout(rate)(x + 1)), {})

    saved = described(0.1) | {"operation 0": "NotEqual"}
    assert difference(saved, described(0.1)) == "operation 0 was NotEqual, and is now Add"
    saved["Keras"] = "3.0"
    assert difference(saved, described(0.1)) is None
    assert difference(saved, described(0.2)) == "layer 2.rate was 0.1, and is now 0.2"


def test_what_training_changes_is_no_other_run_but_what_the_user_changes_is(tmp_path):
    def decay():
        return [keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)]

    keras.utils.set_random_seed(0)
    whole = fit(tmp_path / "whole", more=decay(), epochs=4, x=Rows(fold(0)), y=None)
    keras.utils.set_random_seed(0)
    model, data = build(), {"x": Rows(fold(0)), "y": None}
    for epochs in (2, 3, 4):
        fit(tmp_path / "cut", model, more=decay(), epochs=epochs, **data)
    assert_same_weights(model, whole)

    last_rate = float(model.optimizer.learning_rate)
    model.optimizer.learning_rate = 1e-5
    for other in (model, build(optimizer=keras.optimizers.SGD(last_rate))):
        with pytest.raises(ValueError, match=REFUSED.format("learning_rate")):
            fit(tmp_path / "cut", other, epochs=5, **data)


def test_a_refusal_comes_before_a_log_is_emptied_and_can_be_overruled(tmp_path):
    log = [keras.callbacks.CSVLogger(tmp_path / "log.csv")]
    fit(tmp_path, more=log)
    before = (tmp_path / "log.csv").read_text()
    with pytest.raises(ValueError, match="verify=False"):
        fit(tmp_path, more=log, y=Y + 1)
    assert (tmp_path / "log.csv").read_text() == before
    moved_on = fit(tmp_path, verify=False, y=Y + 1, epochs=3)
    assert moved_on.history.epoch == [0, 1, 2]
    assert_same_weights(fit(tmp_path, y=Y + 1, epochs=3), moved_on)


def test_a_new_process_resumes(tmp_path):
    code = f"""
        import sys
        sys.path.insert(0, {__file__.rpartition("/")[0]!r})
        from test_checkpoint_identity import *
        epochs = int(sys.argv[2])
        spare = [layers.Dense(1) for _ in range(epochs * 4)]
        middle = lambda: keras.Sequential([Scaled(2), layers.Lambda(lambda x: x * ("a" in {{"a", "b"}}))])
        model = build(middle=middle, loss=power_loss(2), metrics=[keras.metrics.R2Score()])
        print(fit(sys.argv[1], model, epochs=epochs, validation_data=Rows(fold(0))).history.epoch)
    """
    run_python(code, tmp_path, 2, PYTHONHASHSEED="1")
    printed = run_python(code, tmp_path, 3, PYTHONHASHSEED="2").stdout
    assert "Resuming from" in printed
    assert "[0, 1, 2]" in printed
