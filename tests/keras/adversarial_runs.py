"""The adversarial examples with their randomness fixed. As a script under TensorFlow, saves their weights."""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
from example_support import example
from parity.runs import with_fixed_weights

import stoker as sk


def adversarial():
    module = example("adversarial")
    model = module.Adversarial(module.make_autoencoder(), module.make_classifier())
    model.order = lambda count: np.random.default_rng(0).permutation(count)
    return model


def wgan_gp():
    module = example("wgan_gp")
    model = module.WganGp(module.make_generator(), module.make_critic())
    model.noise = lambda draw, shape: np.random.default_rng(0).uniform(size=shape).astype("float32")
    return model


def updates(make):
    model = with_fixed_weights(make())
    start = [weight.numpy() for weight in model.trainable_weights]
    model.compile(keras.optimizers.SGD(1e-5, momentum=0.9), keras.optimizers.SGD(3e-5, momentum=0.5))
    for batch in np.split(example("images").training_images()[:24], 3):
        model.fit(batch, shuffle=False, verbose=0)
    return [
        weight.numpy() - before for weight, before in zip(model.trainable_weights, start, strict=True)
    ], start


if __name__ == "__main__":
    import tensorflow as tf

    sk.GradientTape = tf.GradientTape  # the only change
    tf.config.run_functions_eagerly(True)  # or the fixed random numbers would not know the batch's size
    Path(sys.argv[1]).write_bytes(
        pickle.dumps({make.__name__: updates(make)[0] for make in (adversarial, wgan_gp)})
    )
