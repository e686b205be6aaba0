"""The layers that Keras makes only beside TensorFlow, in both formats of export."""

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
from keras import layers

import stoker as sk

LAYERS = {
    "IntegerLookup": lambda x: layers.IntegerLookup(vocabulary=[3, 1, 8], num_oov_indices=2, mask_token=0)(x),
    "inverse lookup": lambda x: layers.IntegerLookup(vocabulary=[30, 10, 80], invert=True)(x),
    "multi-hot lookup": lambda x: layers.IntegerLookup(vocabulary=[3, 1, 8], output_mode="multi_hot")(x),
    "Hashing": lambda x: layers.Hashing(97)(x * 123_456_789),
    "HashedCrossing": lambda x: layers.HashedCrossing(97)((x[:, :1], x[:, 1:])),
}


@pytest.mark.parametrize("name", LAYERS)
def test_integers_are_looked_up_in_the_file(name, tmp_path):
    ids = keras.Input((2,), dtype="int64", name="ids")
    model, x = keras.Model(ids, LAYERS[name](ids)), np.random.default_rng(0).integers(-2, 10, (59, 2))
    expected = model.predict_on_batch(x)
    for suffix in ("onnx", "stoker"):
        model.export(tmp_path / f"m.{suffix}", verbose=False)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"ids": x})
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(sk.load(tmp_path / "m.stoker").predict(x), expected, strict=True)


@pytest.mark.parametrize("kind", [layers.StringLookup, layers.TextVectorization])
def test_strings_are_refused_by_their_layer(kind, tmp_path):
    text = keras.Input((1,), dtype="string")
    with pytest.raises(NotImplementedError, match="'words'"):
        keras.Model(text, kind(vocabulary=["a", "b"], name="words")(text)).export(tmp_path / "m.onnx")
