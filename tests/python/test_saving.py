"""Files from other backends and other versions of Keras."""

import keras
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
