"""Whole models that use many parts of Keras at once."""

from collections import OrderedDict

import keras
import numpy as np
import pytest
from keras import layers

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.uniform(0, 1, (64, 8, 8, 3)).astype("float32")
LABELS = np.arange(64) % 2
IMAGES[LABELS == 1, ..., 0] *= 0.2


@pytest.fixture
def policy(request):
    keras.config.set_dtype_policy(request.param)
    yield request.param
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"], indirect=True)
def test_mixed_precision_computes_narrow_and_keeps_float32_weights(policy):
    image = keras.Input((8, 8, 3))
    x = layers.MaxPooling2D()(
        layers.BatchNormalization(momentum=0.5)(layers.Conv2D(8, 3, activation="relu")(image))
    )
    x = layers.Reshape((9, 8))(x)
    x = layers.LSTM(8)(layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4, dropout=0.1)(x, x)))
    model = keras.Model(image, layers.Dense(2, "softmax", dtype="float32")(x))
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(IMAGES, LABELS, epochs=20, verbose=0)
    assert model.evaluate(IMAGES, LABELS, verbose=0)[1] == 1
    assert keras.Model(image, x)(IMAGES).dtype.name == policy.removeprefix("mixed_")
    assert {weight.dtype for weight in model.trainable_weights} == {"float32"}
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer) == (policy == "mixed_float16")


@pytest.mark.parametrize("policy", ["mixed_float16"], indirect=True)
def test_loss_scaling_skips_the_steps_that_overflow(policy):
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(
        keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.125), initial_scale=2.0**17), "mse"
    )
    # The gradient is 2, and float16 ends below 2**16: the first three steps only halve the scale.
    history = model.fit(np.ones((4, 1)), np.ones((4, 1)), batch_size=1, verbose=0).history
    assert (history["loss"], model.get_weights()[0].item()) == ([1], 0.25)
    assert model.optimizer.dynamic_scale.numpy() == 2**14


AUGMENTATIONS = {
    cls.__name__: cls
    for cls in vars(layers).values()
    if isinstance(cls, type) and issubclass(cls, keras.src.layers.RandomFlip.__base__)
}
ARGUMENTS = {
    "CenterCrop": (6, 6),
    "RandomCrop": (6, 6),
    "Resizing": (6, 6),
    "MaxNumBoundingBoxes": (3,),
    "RandomTranslation": (0.2, 0.2),
    "RandomPosterization": (4,),
    **dict.fromkeys(
        ["RandomBrightness", "RandomContrast", "RandomRotation", "RandomZoom", "RandomHue"], (0.2,)
    ),
    **dict.fromkeys(["RandomSaturation", "RandomSharpness", "RandomColorDegeneration"], (0.2,)),
}


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_every_augmentation_layer_compiles_into_the_step(name):
    augment = AUGMENTATIONS[name](*ARGUMENTS.get(name, ()))
    model = keras.Sequential(
        [keras.Input((8, 8, 3)), augment, layers.GlobalAveragePooling2D(), layers.Dense(1)]
    )
    model.compile("sgd", "mae")
    assert np.isfinite(model.fit(IMAGES * 255, LABELS, verbose=0).history["loss"][0])
    assert not model.train_function.in_loop.is_eager


def test_an_ordered_dict_is_matched_by_its_keys():
    a, b = keras.Input((1,), name="a"), keras.Input((1,), name="b")
    for declared in ({"a": a, "b": b}, OrderedDict(b=b, a=a)):
        model = keras.Model(declared, a - b)
        for names in ("ab", "ba"):
            given = OrderedDict((name, np.float32([[5 if name == "a" else 3]])) for name in names)
            assert model(given).item() == model(dict(given)).item() == 2
