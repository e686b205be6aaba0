"""Files from other backends and other versions of Keras."""

import keras
import numpy as np
import pytest
from keras import layers
from support import KERAS, assert_same_weights, classifier, labelled_rows


def test_a_legacy_file_keeps_the_optimizers_state(tmp_path):
    model = classifier()
    model.fit(*labelled_rows(), verbose=0)
    model.save(tmp_path / "model.h5")
    assert_same_weights(keras.saving.load_model(tmp_path / "model.h5"), model)


def test_an_optimizer_saved_under_pytorch_opens():
    saved = keras.saving.serialize_keras_object(keras.optimizers.Adam(0.5))
    saved |= {"module": "keras.src.backend.torch.optimizers.torch_adam", "registered_name": "Adam"}
    assert type(keras.saving.deserialize_keras_object(saved)) is keras.optimizers.Adam


@pytest.mark.parametrize(
    ("made", "option", "unused", "used", "since"),
    [
        (layers.BatchNormalization, "renorm", False, True, (3, 14)),
        (keras.initializers.HeNormal, "input_axes", None, [0], (3, 15)),
        (keras.losses.SparseCategoricalCrossentropy, "label_smoothing", 0.0, 0.1, (3, 16)),
    ],
)
def test_options_of_a_newer_keras_are_refused_only_if_used(made, option, unused, used, since):
    def opened(value):
        saved = keras.saving.serialize_keras_object(made())
        saved["config"] |= {option: value, **({"output_axes": value} if option == "input_axes" else {})}
        return keras.saving.deserialize_keras_object(saved)

    assert type(opened(unused)) is made
    if since > KERAS:
        with pytest.raises(TypeError, match=option):
            opened(used)
    else:
        assert opened(used).get_config()[option] == used


@pytest.mark.parametrize("name", ["model.keras", "folder", "model.h5"])
def test_an_earlier_file_still_tells_training_from_prediction(tmp_path, monkeypatch, name):
    """Before 3.16, Keras wrote these two arguments unasked."""
    inputs = keras.Input((4, 4, 1))
    flipped = keras.layers.RandomFlip()(inputs, training=True)
    model = keras.Model(inputs, [flipped, keras.layers.Dropout(0.5)(inputs, training=False)])
    monkeypatch.setattr("keras.src.saving.saving_lib.keras_version", "3.15.1")
    monkeypatch.setattr("keras.src.__version__", "3.15.1")
    model.save(tmp_path / name, **{"zipped": False} if name == "folder" else {})
    loaded, x = keras.saving.load_model(tmp_path / name), np.arange(1.0, 129).reshape(8, 4, 4, 1)
    np.testing.assert_array_equal(loaded.predict(x, verbose=0), [x, x])
    assert not np.all(loaded(x, training=True)[1])
