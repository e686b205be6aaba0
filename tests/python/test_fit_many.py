import _thread
import threading

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from support import assert_same_weights, labelled_rows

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
    one, other = member(0), member(1)
    for models, arguments, error, words in [
        ([one, one], {}, ValueError, "models 0 and 1 share"),
        ([one, "other"], {}, TypeError, "not a Keras model"),
        ([one, other], {"rows": [[0]]}, ValueError, "2 models, but rows for 1"),
        ([one], {"rows": [[0, 150]]}, ValueError, "the data has 150"),
        ([one], {"rows": [[]]}, ValueError, "at least one row"),
        ([one, other], {"callbacks": [keras.callbacks.CSVLogger("log")]}, ValueError, "write over the files"),
        ([one], {"x": iter([(X, Y)]), "y": None}, TypeError, "arrays or sk.data.Windows"),
    ]:
        with pytest.raises(error, match=words):
            sk.fit_many(models, **{"x": X, "y": Y, **arguments})
