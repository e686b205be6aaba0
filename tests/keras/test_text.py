"""Strings as a model's inputs and outputs. An eager step would raise, since its warning is an error here."""

import os
import pickle
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import text_models
from keras import layers
from numpy.testing import assert_allclose, assert_array_equal
from parallel_support import data_parallel
from text_models import (
    ROWS,
    TABLE,
    TAGS,
    TEXTS,
    WORDS,
    Wrapper,
    Y,
    lookup,
    on_strings,
    pooled,
    prepared,
    results,
)

import stoker as sk
from stoker._keras.feeding import text_arrays

QUIET = {"verbose": 0}


@pytest.fixture(scope="module")
def agrees(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "results"
    environment = {**os.environ, "KERAS_BACKEND": "tensorflow"}
    subprocess.run([sys.executable, text_models.__file__, path], env=environment, check=True)
    expected = pickle.loads(path.read_bytes())
    return lambda name, **options: assert_allclose(results(name, **options), expected[name], 1e-4, 1e-5)


@pytest.mark.parametrize("name", ["int", "one_hot", "count", "reshaped"])
def test_string_lookup(agrees, name):
    agrees(name)


@pytest.mark.parametrize("name", ["sentiment", "any_length", "tf_idf", "standardize"])
def test_text_vectorization(agrees, name):
    agrees(name)


@pytest.mark.parametrize("name", ["hashing", "features", "nested", "subclass", "ragged"])
def test_other_models(agrees, name):
    agrees(name)


def test_a_feature_space_that_a_model_calls(agrees):
    agrees("called_features")


@pytest.mark.parametrize("name", ["int", "features", "subclass"])
def test_eager_steps(agrees, name):
    agrees(name, run_eagerly=True)


def batches(x):
    return [(x[i : i + 8], Y[i : i + 8]) for i in range(0, ROWS, 8)]


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return batches(TEXTS)[index]


FORMS = {
    "unicode": lambda: (TEXTS.astype(str), Y),
    "bytes": lambda: (np.char.encode(TEXTS.astype(str)), Y),
    "StringDType": lambda: (TEXTS.astype("T"), Y),
    "list": lambda: (list(TEXTS), Y),
    "lists": lambda: (TEXTS[:, None].tolist(), Y),
    "tensor": lambda: (tf.constant(TEXTS), Y),
    "series": lambda: (pd.Series(TEXTS, dtype="string"), Y),
    "categories": lambda: (pd.Series(TEXTS, dtype="category"), Y),
    "frame": lambda: (pd.DataFrame({"text": TEXTS}), Y),
    "tf.data": lambda: (tf.data.Dataset.from_tensor_slices((TEXTS, Y)).batch(8),),
    "generator": lambda: ((batch for batch in batches(TEXTS)),),
    "generator of lists": lambda: ((batch for batch in batches(list(TEXTS))),),
    "PyDataset": lambda: (Batches(),),
}


@pytest.fixture(scope="module")
def trained():
    model, _ = prepared("sentiment")
    for x, y in batches(TEXTS):
        model.train_on_batch(x, y)
    return model


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_data(trained, form):
    model, _ = prepared("sentiment")
    size = {"batch_size": 8} if len(FORMS[form]()) == 2 else {}
    model.fit(*FORMS[form](), shuffle=False, **size, **QUIET)
    assert_allclose(model.predict(FORMS[form]()[0], **QUIET), trained.predict_on_batch(TEXTS), 1e-5)
    assert_allclose(model.evaluate(*FORMS[form](), **QUIET), trained.test_on_batch(TEXTS, Y), 1e-5)


def test_a_call_and_the_columns_of_a_frame(trained):
    for x in (TEXTS, TEXTS.astype(str), tf.constant(TEXTS[:, None])):
        assert_allclose(trained(x), trained.predict(TEXTS, **QUIET), 1e-5)
    model, _ = prepared("features")
    assert_array_equal(model.predict(dict(pd.DataFrame(TABLE)), **QUIET), model.predict(TABLE, **QUIET))


def twins():
    """One model on strings, and one on their numbers."""
    (model, _), (other, _) = prepared("sentiment"), prepared("sentiment")
    numeric = keras.Sequential(other.layers[1:])
    numeric.compile(keras.optimizers.SGD(0.02), "mse")
    numeric._shuffle_seed = model._shuffle_seed
    return model, numeric, np.array(other.layers[0](TEXTS))


@pytest.mark.parametrize("kept_bytes", [0, 1 << 20])
def test_shuffling_a_split_and_weights(monkeypatch, kept_bytes):
    monkeypatch.setattr(text_arrays, "_LARGEST_KEPT_BYTES", kept_bytes)
    model, numeric, ids = twins()
    options = {"batch_size": 4, "epochs": 3, "validation_split": 0.3, "sample_weight": abs(Y[:, 0]), **QUIET}
    history, expected = model.fit(TEXTS, Y, **options).history, numeric.fit(ids, Y, **options).history
    assert_allclose(list(history.values()), list(expected.values()), 1e-5)


def test_rows_are_encoded_once_unless_that_draws():
    def fitted(standardize):
        def counted(text):
            calls.append(text.shape[0])
            return standardize(text)

        calls = []
        model = on_strings((), layers.TextVectorization(None, counted, vocabulary=WORDS, output_mode="count"))
        model.add(layers.Dense(1))
        model.compile(keras.optimizers.SGD(0.0), "mse")
        return model.fit(TEXTS, Y, 11, epochs=6, shuffle=False, **QUIET).history["loss"], calls

    assert fitted(tf.strings.lower)[1].count(ROWS) == 1
    losses, _ = fitted(lambda text: tf.where(tf.random.uniform(tf.shape(text)) < 0.5, text, ""))
    assert len(set(losses)) > 3


def test_fit_many():
    model, numeric, ids = twins()
    rows = [(np.arange(3, 20), np.arange(3))]
    (history,) = sk.fit_many([model], TEXTS, Y, rows=rows, batch_size=4, epochs=2, **QUIET)
    (expected,) = sk.fit_many([numeric], ids, Y, rows=rows, batch_size=4, epochs=2, **QUIET)
    assert_allclose(list(history.history.values()), list(expected.history.values()), 1e-5)


class Crash(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            raise KeyboardInterrupt


@pytest.mark.parametrize("form", ["unicode", "tf.data"])
def test_a_checkpoint_resumes(tmp_path, form):
    def fit(folder, *more, data=FORMS[form]):
        keras.utils.set_random_seed(0)
        model, _ = prepared("sentiment")
        callbacks = [sk.callbacks.Checkpoint(tmp_path / folder), sk.callbacks.NaNGuard(), *more]
        model.fit(
            *data(), batch_size=8 if form == "unicode" else None, epochs=4, callbacks=callbacks, **QUIET
        )
        return model.predict(TEXTS, **QUIET)

    with pytest.raises(KeyboardInterrupt):
        fit("cut", Crash())
    if form == "unicode":
        with pytest.raises(ValueError, match="arrays"):
            fit("cut", data=lambda: (TEXTS[::-1], Y))
    assert_array_equal(fit("cut"), fit("whole"))


@pytest.mark.parametrize("name", ["int", "hashing", "sentiment", "tf_idf", "features", "nested"])
def test_saving_and_loading(tmp_path, name):
    model, x = prepared(name)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_array_equal(loaded.predict(x, **QUIET), model.predict(x, **QUIET))


def test_a_new_vocabulary_is_seen():
    layer = layers.StringLookup()
    layer.adapt(["a", "a", "b"])
    model, x = on_strings((), layer), np.array(["a", "b", "c"] * 2)
    assert model.predict(x, 2, **QUIET).tolist() == [1, 2, 0] * 2
    layer.adapt(["c"])
    assert model.predict(x, 2, **QUIET).tolist() == model.predict_on_batch(x).tolist() == [0, 0, 1] * 2

    def change(batch, logs):
        layer.set_vocabulary(["b", "a"] if batch else ["c"])

    callbacks = [keras.callbacks.LambdaCallback()]
    callbacks[0].on_predict_batch_begin = change
    for data in (x, tf.data.Dataset.from_tensor_slices(x).batch(3)):
        assert model.predict(data, 3, callbacks=callbacks, **QUIET).tolist() == [0, 0, 1, 2, 1, 0]


def test_a_vocabulary_that_changes_between_epochs():
    layer = layers.StringLookup(vocabulary=["a"])
    model = on_strings((), layer, layers.Rescaling(1.0))
    model.compile("sgd", "mae")
    change = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: layer.set_vocabulary(["b", "c", "a"]))
    history = model.fit(["a"] * 4, np.zeros(4), 2, epochs=2, callbacks=[change], **QUIET).history
    assert history["loss"] == [1, 3]


def test_strings_as_outputs():
    model = on_strings((3,), lookup(mask_token=""), lookup(mask_token="", invert=True))
    expected = np.char.encode(np.where(TAGS == "unheard", "[UNK]", TAGS).astype(str)).tolist()
    assert model.predict(TAGS, 8, **QUIET).tolist() == model.predict_on_batch(TAGS).tolist() == expected
    assert model(TAGS).numpy().tolist() == expected
    echo = Wrapper(lambda x: {"text": x})
    with pytest.warns(sk.PerformanceWarning):
        assert echo.predict(TEXTS, 8, **QUIET)["text"].tolist() == [text.encode() for text in TEXTS]


def test_strings_that_change_shape_in_a_last_batch_of_one():
    first, rest = keras.Input((1,), dtype="string"), keras.Input((2,), dtype="string")
    joined = layers.Lambda(lambda x: tf.reshape(x, (tf.shape(x)[0], 3)), (3,))(
        layers.Concatenate()([first, rest])
    )
    crossed = layers.HashedCrossing(99)([first, lookup()(rest[:, :1])])
    model, x = keras.Model([first, rest], [lookup()(joined), crossed]), [TAGS[:, :1], TAGS[:, 1:]]
    for found, expected in zip(model.predict(x, 7, **QUIET), model(x), strict=True):
        assert_array_equal(found, expected)


def test_data_parallel(agrees):
    with data_parallel(["cpu", "cpu"]):
        agrees("features")


def test_labels_that_a_step_looks_up():
    class Classifier(keras.Sequential):
        def train_step(self, data):
            return super().train_step((data[0], labels(data[1])))

    labels = layers.StringLookup(vocabulary=["no", "yes"], num_oov_indices=0)
    model = Classifier([keras.Input((1,)), layers.Dense(2, "softmax")])
    model.compile(keras.optimizers.Adam(0.5), "sparse_categorical_crossentropy")
    model.fit(Y, np.where(Y[:, 0] > 0, "yes", "no"), 8, epochs=20, **QUIET)
    assert model.predict(np.array([[-1.0], [1]]), **QUIET).argmax(1).tolist() == [0, 1]
    with pytest.raises(ValueError, match="maybe"):
        model.train_on_batch(Y[:1], ["maybe"])


def test_a_step_that_needs_the_strings_runs_eagerly():
    model = Wrapper(lambda x: keras.ops.array([len(text) for text in x.numpy()]))
    with pytest.warns(sk.PerformanceWarning, match="test_text.py"):
        assert model.predict(["é", "abc", "a"], 2, **QUIET).tolist() == [2, 3, 1]


def test_bad_data(trained):
    with pytest.raises(TypeError, match=r"also a NoneType\. Fill in"):
        trained.predict(["a", None], **QUIET)
    with pytest.raises(TypeError, match=r"also a float\. Fill in"):
        trained.predict(pd.Series(["a", np.nan]), **QUIET)
    with pytest.raises(TypeError, match="Strings are needed"):
        trained.predict(np.ones((2, 1)), **QUIET)
    numeric = keras.Sequential(pooled(3))
    numeric.compile("sgd", "mse")
    for x, y in ((TAGS, Y), (np.ones((ROWS, 3)), TEXTS)):
        with pytest.raises(TypeError, match="Encode them as numbers"):
            numeric.fit(x, y, **QUIET)
