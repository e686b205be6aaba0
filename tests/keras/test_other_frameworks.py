"""The parts of Keras that lean on TensorFlow or PyTorch."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers
from PIL import Image
from processes import run_python
from support import assert_same_weights, classifier, labelled_rows

X, Y = labelled_rows(320)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tf.data.Dataset.from_tensor_slices((X, Y)).batch(32).prefetch(2),
        lambda: torch.utils.data.DataLoader(
            torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y)), 32
        ),
    ],
    ids=["tf.data", "DataLoader"],
)
def test_their_data_trains_as_arrays_do(make):
    streamed, expected = classifier(), classifier()
    history = streamed.fit(make(), epochs=2, shuffle=False, validation_data=make(), verbose=0).history
    assert history == expected.fit(X, Y, epochs=2, shuffle=False, validation_data=(X, Y), verbose=0).history
    assert_same_weights(streamed, expected)


def test_an_error_inside_tf_data_reaches_the_caller():
    def checked(i, batch):
        tf.debugging.assert_less(i, tf.constant(6, "int64"), message="the seventh is bad")
        return batch

    with pytest.raises(tf.errors.InvalidArgumentError, match="the seventh is bad"):
        classifier().fit(
            tf.data.Dataset.from_tensor_slices((X, Y)).batch(32).enumerate().map(checked), verbose=0
        )


def test_text_from_folders(tmp_path):
    for label, words in (("down", "dull flat slow"), ("up", "bright sharp quick")):
        (tmp_path / label).mkdir()
        for i in range(8):
            (tmp_path / label / f"{i}.txt").write_text(f"a {words.split()[i % 3]} film")
    texts = keras.utils.text_dataset_from_directory(tmp_path, batch_size=4, verbose=False)
    encode = layers.TextVectorization(output_sequence_length=4)
    encode.adapt(texts.map(lambda text, label: text))
    model = keras.Sequential(
        [layers.Embedding(12, 4, mask_zero=True), layers.GlobalAveragePooling1D(), layers.Dense(1, "sigmoid")]
    )
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    model.fit(texts.map(lambda text, label: (encode(text), label)), epochs=10, verbose=0)
    assert model.predict(encode(["slow film", "quick film"]), verbose=0).round().tolist() == [[0], [1]]


def test_images_from_folders_augmented_inside_tf_data(tmp_path):
    for label in ("blue", "red"):
        (tmp_path / label).mkdir()
        for i in range(8):
            Image.new("RGB", (9 + i, 12), label).save(tmp_path / label / f"{i}.png")
    images = keras.utils.image_dataset_from_directory(
        tmp_path, image_size=(8, 8), batch_size=4, verbose=False
    )
    augment = layers.Pipeline([layers.RandomFlip(), layers.RandomRotation(0.2), layers.Rescaling(1 / 255)])
    model = keras.Sequential([layers.Conv2D(2, 3), layers.GlobalAveragePooling2D(), layers.Softmax()])
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy", metrics=["accuracy"])
    history = model.fit(images.map(lambda x, y: (augment(x), y)), epochs=5, verbose=0).history
    assert history["accuracy"][-1] == 1


def test_windows_of_a_time_series():
    windows = keras.utils.timeseries_dataset_from_array(np.arange(9.0), None, 3, batch_size=4)
    total = keras.Sequential([layers.Lambda(lambda x: keras.ops.sum(x, 1))])
    assert total.predict(windows, verbose=0).tolist() == [3, 6, 9, 12, 15, 18, 21]


@pytest.mark.parametrize(
    "name",
    [
        "relu",
        "relu6",
        "elu",
        "selu",
        "gelu",
        "leaky_relu",
        "silu",
        "swish",
        "sigmoid",
        "tanh",
        "softplus",
        "softsign",
        "softmax",
        "log_softmax",
    ],
)
def test_tf_nn_functions_as_activations(name, tmp_path):
    function, x = getattr(tf.nn, name), X * 3 - 5
    model = keras.Sequential([keras.Input((6,)), layers.Dense(6, function, kernel_initializer="identity")])
    model.save(tmp_path / "model.keras")
    predicted = keras.saving.load_model(tmp_path / "model.keras").predict(x, verbose=0)
    np.testing.assert_allclose(predicted, function(x), atol=2e-6, rtol=1e-5)


@pytest.mark.parametrize("run_eagerly", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        tf.math.bessel_i1,
        lambda x: tf.math.zeta(x, 2.0),
        torch.relu,
        torch.nn.functional.gelu,
        lambda x: torch.cat([x, x]),
    ],
)
def test_a_layer_that_calls_them_is_pointed_to_keras_ops(call, run_eagerly):
    class Foreign(keras.Layer):
        def call(self, x):
            return call(x)

        def compute_output_shape(self, shape):
            return shape

    model = keras.Sequential([layers.Dense(6), Foreign()])
    model.compile("sgd", "mse", run_eagerly=run_eagerly)
    with pytest.raises(NotImplementedError, match=r"(tf|torch)\..* on a Stoker tensor.*keras\.ops"):
        model.fit(X, X, verbose=0)


def test_results_may_be_handed_to_them_outside_a_layer():
    y = keras.ops.ones((2, 3))
    assert float(tf.reduce_sum(y)) == float(torch.from_numpy(np.asarray(y)).sum()) == 6


def test_keras_imported_from_tensorflow():
    run_python("""
        import numpy as np, tensorflow as tf
        from tensorflow import keras
        from tensorflow.keras import layers
        model = keras.Sequential([layers.Flatten(), tf.keras.layers.Dense(2, activation=tf.nn.softmax)])
        model.compile("adam", "sparse_categorical_crossentropy")
        first, *_, last = model.fit(np.eye(2), np.arange(2), epochs=9, verbose=0).history["loss"]
        assert keras.backend.backend() == "stoker" and last < first
    """)
