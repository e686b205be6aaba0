"""What users put around a Keras model."""

import jupyter_client
import keras
import keras_tuner
import numpy as np
import pytest
from keras import layers
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import labelled_rows

X, Y = labelled_rows(300)


def linear(rate, loss):
    model = keras.Sequential([keras.Input((6,)), layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"])
    return model


def test_scikit_learn_cross_validates():
    wrapper = keras.wrappers.SKLearnClassifier(lambda X, y: linear(0.1, "categorical_crossentropy"))
    options = {"sklearnclassifier__epochs": 30, "sklearnclassifier__verbose": 0}
    assert cross_val_score(make_pipeline(StandardScaler(), wrapper), X, Y, cv=3, params=options).min() > 0.9


def test_keras_tuner_finds_the_rate_that_learns(tmp_path):
    tuner = keras_tuner.GridSearch(
        lambda hp: linear(hp.Choice("rate", [1e-7, 0.1]), "sparse_categorical_crossentropy"),
        "val_accuracy",
        directory=tmp_path,
    )
    tuner.search(X, Y, epochs=20, validation_split=0.2, verbose=0)
    assert tuner.get_best_hyperparameters()[0]["rate"] == 0.1
    assert tuner.get_best_models()[0].evaluate(X, Y, verbose=0)[1] > 0.9


@pytest.mark.parametrize("name", ["MobileNetV2", "ResNet50", "EfficientNetB0", "ConvNeXtTiny"])
def test_an_application_fine_tunes(name):
    base = getattr(keras.applications, name)(
        weights=None, include_top=False, input_shape=(32, 32, 3), pooling="avg"
    )
    model = keras.Sequential([base, layers.Dense(2, "softmax")])
    x, y = np.random.default_rng(0).uniform(0, 255, (8, 32, 32, 3)), np.arange(8) // 5
    kernel = next(w for w in base.weights if w.ndim == 4)
    start = base.get_weights(), kernel.numpy()

    base.trainable = False
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, verbose=0)
    assert all(np.array_equal(a, b) for a, b in zip(base.get_weights(), start[0], strict=True))
    assert model.layers[1].bias.numpy().any()

    base.trainable = True
    model.compile(keras.optimizers.Adam(1e-4), "sparse_categorical_crossentropy")
    losses = model.fit(x, y, epochs=8, verbose=0).history["loss"]
    assert min(losses[1:]) < losses[0]
    assert not np.array_equal(kernel.numpy(), start[1])


def test_jupyter_shows_progress_and_interrupts():
    manager, client = jupyter_client.manager.start_new_kernel()
    shown, errors = [], []

    def on_output(message):
        shown.append(message["content"].get("text", ""))
        errors.extend([message["content"]["ename"]] if message["msg_type"] == "error" else [])
        if "loss" in shown[-1] and sum("loss" in text for text in shown) == 3:
            manager.interrupt_kernel()

    endless = """
import keras, numpy as np
model = keras.Sequential([keras.layers.Dense(1)])
model.compile("sgd", "mse")
x = np.broadcast_to(np.float32(1), (10**11, 1))
model.fit(x, x)
"""
    try:
        client.execute_interactive(endless, output_hook=on_output, timeout=300, stop_on_error=False)
        after = "print(keras.backend.backend(), model.evaluate(x[:9], x[:9], verbose=0) < 1e-6)"
        client.execute_interactive(after, output_hook=on_output, timeout=300)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert errors == ["KeyboardInterrupt"]
    assert "stoker True" in "".join(shown)
