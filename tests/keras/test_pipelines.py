"""Keras inside the functions of tf.data."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import applications, layers, ops
from numpy.testing import assert_allclose

IMAGES = np.random.default_rng(0).uniform(0, 255, (4, 8, 8, 3)).astype("float32")


def mapped(function, data=IMAGES):
    return tf.data.Dataset.from_tensor_slices(data).batch(2).map(function, tf.data.AUTOTUNE)


def joined(batches):
    return np.concatenate(list(batches))


@pytest.mark.parametrize("first", [[], [(8, 8, 3)]])
def test_a_sequential_of_augmentations(first):
    flip = keras.Sequential([*map(keras.Input, first), layers.RandomFlip("horizontal"), layers.Rescaling(2)])
    batches = mapped(lambda x: flip(x, training=True)).repeat(8)
    images = joined(batches).reshape(8, *IMAGES.shape) / 2
    is_kept, is_flipped = ((images == x).all((2, 3, 4)) for x in (IMAGES, IMAGES[:, :, ::-1]))
    assert (is_kept ^ is_flipped).all()
    assert 0 < is_kept[:, 0].sum() < 8
    assert_allclose(flip(IMAGES, training=False), IMAGES * 2)


@pytest.mark.parametrize("family", ["resnet50", "densenet", "xception"])
def test_preprocess_input(family):
    prepare = getattr(applications, family).preprocess_input
    assert_allclose(joined(mapped(prepare)), prepare(IMAGES.copy()), 1e-5, 1e-5)


def test_a_functional_model_with_ops_and_live_weights():
    class Scale(layers.Layer):
        def build(self, shape):
            self.factor = self.add_weight((), "ones")

        def call(self, x):
            return x * self.factor

    images = keras.Input((8, 8, 3))
    x = applications.resnet50.preprocess_input(layers.Resizing(4, 4)(images))
    model = keras.Model(images, Scale()(layers.Dense(2)(ops.mean(x, (1, 2)))))
    batches = mapped(model)
    for _ in range(2):
        assert_allclose(joined(batches), model(IMAGES), 1e-4, 1e-4)
        model.set_weights([weight + 1 for weight in model.get_weights()])


def test_a_layer_that_is_built_in_a_pipeline():
    model = keras.Sequential([layers.Normalization(mean=1, variance=4), layers.Dense(2)])
    assert_allclose(joined(mapped(model)), model.predict(IMAGES, verbose=0), 1e-4, 1e-4)


def test_ids():
    model = keras.Sequential(
        [keras.Input((), dtype="int32"), layers.IntegerLookup(vocabulary=[7, 9]), layers.Embedding(3, 2)]
    )
    ids = np.array([9, 7, 8, 9])
    assert_allclose(joined(mapped(model, ids)), model(ids))
    assert joined(mapped(lambda y: keras.utils.to_categorical(y, 10), ids)).argmax(1).tolist() == ids.tolist()


def test_random_numbers_are_new_and_follow_the_seed():
    def epochs():
        keras.utils.set_random_seed(1)
        batches = tf.data.Dataset.range(2).map(lambda _: keras.random.normal((3,)))
        return np.r_[joined(batches), joined(batches)].tolist()

    assert len(set(epochs())) == 12
    assert epochs() == epochs()


def test_what_cannot_run_there_says_so():
    total = keras.Variable(0.0)
    with pytest.raises(NotImplementedError, match=r"inside a tf\.data function"):
        mapped(lambda x: total.assign(ops.sum(x)))
    assert type(ops.ones(1)).__module__.startswith("stoker")


@pytest.mark.parametrize(
    "standardize",
    [
        lambda text: tf.strings.upper(text, "utf-8"),
        lambda text: tf.strings.upper(text, "utf-8") if text.shape.rank else text,
        np.char.upper,
    ],
)
def test_a_custom_standardize(standardize):
    encode = layers.TextVectorization(None, standardize, vocabulary=["ÉTÉ", "UP"], output_sequence_length=2)
    texts = np.array(["été up", "up été"], object)
    assert joined(mapped(encode, texts)).tolist() == encode(texts).tolist() == [[2, 3], [3, 2]]
