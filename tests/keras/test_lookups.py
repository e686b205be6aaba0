"""Lookups and hashes of integers in a compiled step, against Keras' own layers on TensorFlow's tensors."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import stoker as sk

LOWEST, HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
NEAR, FAR = [12, -3, 40, 7], [2**53 + 1, LOWEST, 7, HIGHEST, -(2**40)]
IDS = np.array([*NEAR, *FAR, 0, -1, -5, 2**53, 2**32 + 7, 41, 7, 7, 1, 2, 3, 4, 5, 6, 8]).reshape(4, 6)
# Of every length in decimal.
LENGTHS = np.array([[HIGHEST // 10**n, LOWEST // 10**n, 10**n, 1 - 10**n] for n in range(19)])


def check(layer, x):
    expected = np.asarray(layer(keras.tree.map_structure(tf.constant, x)))
    found = sk.compile(layer)(x)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("vocabulary", [NEAR, FAR], ids=["near", "far"])
@pytest.mark.parametrize("mode", ["int", "one_hot", "multi_hot", "count", "tf_idf"])
def test_integer_lookup(mode, vocabulary):
    weights = np.linspace(1, 2, len(vocabulary)) if mode == "tf_idf" else None
    padding = {"max_tokens": 12, "pad_to_max_tokens": True}
    for options in ({}, {"mask_token": 0, "num_oov_indices": 3, **padding}):
        layer = layers.IntegerLookup(vocabulary=vocabulary, output_mode=mode, idf_weights=weights, **options)
        for x in (IDS, IDS[0], IDS[:, :1], IDS.reshape(2, 3, 4), IDS.astype("int32"), IDS[0, 0, ...]):
            check(layer, x)


@pytest.mark.parametrize("options", [{}, {"mask_token": 9, "num_oov_indices": 2, "oov_token": -7}])
def test_an_inverted_lookup(options):
    check(layers.IntegerLookup(vocabulary=FAR, invert=True, **options), IDS)


@pytest.mark.parametrize("salt", [None, 3])
def test_hashed_buckets(salt):
    check(layers.IntegerLookup(None, 5, vocabulary=NEAR, oov_method="farmhash", salt=salt), IDS)


def test_no_bucket_for_an_unknown_id():
    layer = layers.IntegerLookup(vocabulary=NEAR, num_oov_indices=0, mask_token=0, output_mode="count")
    check(layer, np.array([[12, 0, 12]]))
    with pytest.raises(sk.OutOfRangeError, match=r"not in its vocabulary.*num_oov_indices=1"):
        sk.compile(layer)(np.array([[12, 13]]))


def test_a_new_vocabulary_is_seen():
    layer = layers.IntegerLookup()
    model, x = keras.Sequential([layer]), np.array([5, 2**40, 9])
    assert model.predict(x, verbose=0).tolist() == [0, 0, 0]
    layer.adapt([2**40, 2**40, 9])
    assert model.predict(x, verbose=0).tolist() == [0, 1, 2]
    layer.set_vocabulary([9, 5])
    assert model.predict(x, verbose=0).tolist() == model(x).tolist() == [2, 0, 1]


@pytest.mark.parametrize("salt", [None, [2**40 + 1, 77]])
def test_hashing(salt):
    check(layers.Hashing(2**40 + 15, salt=salt), LENGTHS)
    check(layers.Hashing(5, 7, salt, dtype="int32"), np.array([7, 7.5, -2.5], "float32"))


@pytest.mark.parametrize("mode", ["one_hot", "multi_hot", "count"])
def test_the_modes_of_hashing(mode):
    for x in (IDS, IDS[:, :1]):
        check(layers.Hashing(5, mask_value=7, output_mode=mode), x)


@pytest.mark.parametrize("mode", ["int", "one_hot"])
def test_hashed_crossing(mode):
    x = IDS.ravel()
    check(layers.HashedCrossing(11, mode), [x, x[::-1].astype("int32"), x // 3])
    check(layers.HashedCrossing(11, mode), [x[:, None], x[::-1, None]])
