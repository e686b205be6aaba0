import _thread
import threading

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from support import Noise, assert_same_weights, classifier_after, labelled_rows

import stoker as sk

X, Y = labelled_rows(150)


def member(seed, classes=3):
    keras.utils.set_random_seed(seed)
    body = [layers.Dense(300, "relu"), layers.BatchNormalization(), layers.Dropout(0.2)]
    model = keras.Sequential([keras.Input((6,)), *body, layers.Dense(classes, "softmax")])
    model.compile(
        keras.optimizers.Adam(0.01 / (1 + seed)), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


def assert_as_if_alone(models, histories, fit_alone):
    for seed, (model, history) in enumerate(zip(models, histories, strict=True)):
        alone = member(seed)
        assert fit_alone(alone, seed).history == history.history
        assert_same_weights(model, alone)


@pytest.mark.parametrize("threads", [1, 2, 12])
@pytest.mark.parametrize(
    "options",
    [
        {"validation_split": 0.2, "class_weight": {1: 2}},
        {"validation_data": (X[:9], Y[:9]), "sample_weight": Y + 1.0},
    ],
)
def test_each_result_is_that_of_training_alone(threads, options):
    sk.configure(threads=threads)
    models = [member(seed) for seed in range(4)]
    histories = sk.fit_many(models, X, Y, epochs=3, verbose=0, **options)
    assert_as_if_alone(models, histories, lambda model, _: model.fit(X, Y, epochs=3, verbose=0, **options))


@pytest.mark.parametrize("shuffle", [True, False])
def test_folds(shuffle):
    folds = [(np.arange(150) % 3 != fold, np.arange(fold, 150, 3)) for fold in range(3)]
    models = [member(seed) for seed in range(3)]
    histories = sk.fit_many(
        models, pd.DataFrame(X), Y, rows=iter(folds), epochs=2, shuffle=shuffle, verbose=0
    )

    def fit_alone(model, seed):
        own, held = folds[seed]
        return model.fit(
            X[own], Y[own], epochs=2, shuffle=shuffle, validation_data=(X[held], Y[held]), verbose=0
        )

    assert_as_if_alone(models, histories, fit_alone)


def test_windows():
    def windows():
        return sk.data.Windows(X, Y, length=4, shuffle=True, seed=1)

    def recurrent(seed):
        keras.utils.set_random_seed(seed)
        model = keras.Sequential([keras.Input((4, 6)), layers.GRU(3, activation="sigmoid")])
        model.compile("adam", "sparse_categorical_crossentropy")
        return model

    for seed, history in enumerate(sk.fit_many(map(recurrent, range(2)), windows(), epochs=3, verbose=0)):
        assert history.history == recurrent(seed).fit(windows(), epochs=3, verbose=0).history


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_a_model_that_draws_from_the_global_generator_ends_as_it_would_alone(run_eagerly):
    def make():
        return [classifier_after(Noise, seed, run_eagerly=run_eagerly) for seed in range(3)]

    sk.fit_many(models := make(), X, Y, epochs=2, verbose=0)
    next_draw = keras.random.normal((2,)).numpy()
    for number, model in enumerate(models):
        (alone := make()[number]).fit(X, Y, epochs=2, verbose=0)
        assert_same_weights(model, alone)
    np.testing.assert_array_equal(keras.random.normal((2,)), next_draw)


def test_models_that_their_first_step_builds_repeat():
    class Lazy(keras.Model):
        def __init__(self):
            super().__init__()
            self.parts = []

        def train_step(self, data):
            self.parts += [] if self.parts else [layers.Dense(2)]
            return {"size": keras.ops.sum(self.parts[0](data))}

    def fit():
        keras.utils.set_random_seed(0)
        for model in (models := [Lazy() for _ in range(6)]):
            model.compile("sgd")
        return [history.history for history in sk.fit_many(models, X, verbose=0)]

    assert fit() == fit()


@pytest.mark.parametrize(
    ("make", "run_eagerly"),
    [
        (lambda: layers.Dropout(0.5), False),
        (lambda: layers.Dropout(0.5), True),
        (lambda: layers.BatchNormalization(center=False, scale=False), False),
        (lambda: Noise(keras.random.SeedGenerator(1)), False),
    ],
)
def test_a_shared_layer_that_training_changes_is_refused(make, run_eagerly):
    shared = make()
    models = [classifier_after(lambda: shared, seed, run_eagerly=run_eagerly) for seed in range(2)]
    with pytest.raises(ValueError, match=r"models 0 and 1 share .* Make each model afresh"):
        sk.fit_many(models, X, Y, verbose=0)
    assert [int(model.optimizer.iterations) for model in models] == [0, 0]


def test_a_frozen_base_may_be_shared():
    base = keras.Sequential([keras.Input((6,)), layers.Dense(4), layers.BatchNormalization()])
    base.trainable = False

    def make(seed):
        keras.utils.set_random_seed(seed)
        model = keras.Model(inputs := keras.Input((6,)), layers.Dense(1)(base(inputs)))
        model.compile("adam", "mse")
        return model

    for seed, history in enumerate(sk.fit_many(map(make, range(2)), X, Y, verbose=0)):
        assert history.history == make(seed).fit(X, Y, verbose=0).history


def test_each_model_reads_the_data_in_its_own_precision():
    def make(dtype):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((6,), dtype=dtype), layers.Dense(1, dtype=dtype)])
        model.compile("sgd", keras.losses.MeanSquaredError(dtype=dtype))
        return model

    x = X.astype("float64") / 7
    sk.fit_many(models := [make("float32"), make("float64")], x, Y, verbose=0)
    (alone := make("float64")).fit(x, Y, verbose=0)
    assert_same_weights(models[1], alone)


def test_folds_resume_each_from_its_own_folder(tmp_path):
    def fit(name, epochs, rows):
        models = [member(seed) for seed in range(2)]

        def callbacks(number):
            return [sk.callbacks.Checkpoint(tmp_path / f"{name}{number}"), sk.callbacks.NaNGuard()]

        return models, sk.fit_many(models, X, Y, rows=rows, epochs=epochs, callbacks=callbacks, verbose=0)

    folds = [np.arange(150) % 2 == fold for fold in range(2)]
    fit("cut", 1, folds)
    for pair in zip(fit("cut", 2, folds)[0], fit("whole", 2, folds)[0], strict=True):
        assert_same_weights(*pair)
    with pytest.warns(RuntimeWarning, match="of another run"):
        assert all(isinstance(error, ValueError) for error in fit("cut", 2, folds[::-1])[1])


def test_the_models_run_at_once_under_one_display(capsys):
    sk.configure(threads=2)
    both = threading.Barrier(2, timeout=60)
    meeting = keras.callbacks.LambdaCallback
    sk.fit_many(
        [member(0), member(1)],
        X,
        Y,
        epochs=2,
        callbacks=lambda _: [meeting(on_epoch_end=lambda *_: both.wait())],
    )
    (line,) = capsys.readouterr().out.splitlines()
    assert "2 of 2 models done" in line


def test_each_model_gets_its_own_callbacks():
    stopper = keras.callbacks.EarlyStopping("loss", min_delta=9, patience=2)
    histories = sk.fit_many([member(0), member(1)], X, Y, epochs=9, callbacks=[stopper], verbose=0)
    assert [history.epoch for history in histories] == [[0, 1, 2]] * 2


def test_one_failure_does_not_lose_the_others():
    models = [member(0), member(1), member(2, classes=2), keras.Sequential([layers.Dense(1)])]
    with pytest.warns(RuntimeWarning, match="model [23] failed"):
        *histories, bad_label, uncompiled = sk.fit_many(
            models, X, Y, rows=[np.arange(50, 150)] * 4, verbose=0
        )
    assert_as_if_alone(models[:2], histories, lambda model, _: model.fit(X[50:], Y[50:], verbose=0))
    assert Y[int(str(bad_label).split("in row ")[1].split()[0])] == 2
    assert "compile()" in str(uncompiled)


def test_ctrl_c_stops_them_all():
    threads = threading.active_count()
    interrupt = keras.callbacks.LambdaCallback(on_train_begin=lambda _: _thread.interrupt_main())
    with pytest.raises(KeyboardInterrupt):
        sk.fit_many(
            [member(seed) for seed in range(3)],
            X,
            Y,
            epochs=10**9,
            callbacks=lambda i: [interrupt] * (i == 0),
            verbose=0,
        )
    assert threading.active_count() == threads


def test_bad_arguments():
    one, other, stopper = member(0), member(1), keras.callbacks.EarlyStopping()
    for models, arguments, error, words in [
        ([one, one], {}, ValueError, "models 0 and 1 share"),
        ([one, "other"], {}, TypeError, "not a Keras model"),
        ([one, other], {"rows": [[0]]}, ValueError, "2 models, but rows for 1"),
        ([one], {"rows": [[0, 150]]}, ValueError, "the data has 150"),
        ([one], {"rows": [[]]}, ValueError, "at least one row"),
        ([one, other], {"callbacks": [keras.callbacks.CSVLogger("log")]}, ValueError, "write over the files"),
        ([one, other], {"callbacks": lambda _: [keras.callbacks.CSVLogger("log")]}, ValueError, "write over"),
        ([one, other], {"callbacks": lambda _: [stopper]}, ValueError, "the same EarlyStopping"),
        ([one], {"x": iter([(X, Y)]), "y": None}, TypeError, "arrays or sk.data.Windows"),
    ]:
        with pytest.raises(error, match=words):
            sk.fit_many(models, **{"x": X, "y": Y, **arguments})
