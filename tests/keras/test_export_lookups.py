"""Keras' lookup layers need TensorFlow to be installed."""

import keras
import numpy as np
import pytest
from keras import layers

import stoker as sk


@pytest.mark.parametrize("mode", ["int", "multi_hot"])
def test_a_table_of_integers_goes_with_the_file(mode, tmp_path):
    lookup = layers.IntegerLookup(vocabulary=[30, 2**40 + 1, -8, 5], output_mode=mode)
    model = keras.Sequential([keras.Input((3,), dtype="int64"), lookup])
    model.export(tmp_path / "m.stoker")
    x = np.array([[5, 2**40, 2**40 + 1], [-8, 30, 30]])
    np.testing.assert_array_equal(sk.load(tmp_path / "m.stoker").predict(x), model.predict(x, verbose=0))


@pytest.mark.parametrize("name", ["m.stoker", "m.onnx"])
def test_a_vocabulary_of_words_is_refused_by_its_layer(name, tmp_path):
    words = layers.TextVectorization(vocabulary=["a", "b"], output_sequence_length=4, name="words")
    model = keras.Sequential([keras.Input((1,), dtype="string"), words, layers.Embedding(4, 2)])
    with pytest.raises(NotImplementedError, match="vocabulary or hashing of 'words'"):
        model.export(tmp_path / name)
