"""A least-squares GAN's step written with tf.*, beside the same step written with keras.ops."""

import itertools
import os
from types import SimpleNamespace
from typing import Any

os.environ["KERAS_BACKEND"] = "stoker"

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops
from timing import fastest

import stoker as sk

WITH_TF = SimpleNamespace(
    tape=tf.GradientTape,
    shape=tf.shape,
    normal=tf.random.normal,
    uniform=tf.random.uniform,
    concat=tf.concat,
    ones=tf.ones,
    zeros=tf.zeros,
    mean=tf.reduce_mean,
    square=tf.square,
)
WITH_OPS = SimpleNamespace(
    tape=sk.GradientTape,
    shape=ops.shape,
    normal=keras.random.normal,
    uniform=keras.random.uniform,
    concat=ops.concatenate,
    ones=ops.ones,
    zeros=ops.zeros,
    mean=ops.mean,
    square=ops.square,
)
LATENT, BATCH, STEPS = 32, 64, 100


class GAN(keras.Model):
    def __init__(self, library: Any) -> None:
        super().__init__()
        self.library = library
        self.generator = keras.Sequential(
            [keras.Input((LATENT,)), layers.Dense(128, "relu"), layers.Dense(784, "sigmoid")]
        )
        self.critic = keras.Sequential([keras.Input((784,)), layers.Dense(128, "relu"), layers.Dense(1)])
        self.steppers = [keras.optimizers.Adam(2e-4) for _ in range(2)]
        self.compile()

    def train_step(self, real: Any) -> Any:
        k = self.library
        count = k.shape(real)[0]
        images = k.concat([self.generator(k.normal((count, LATENT))), real], 0)
        labels = k.concat([k.zeros((count, 1)), k.ones((count, 1))], 0)
        labels += 0.05 * k.uniform(k.shape(labels))
        with k.tape() as tape:
            critics = k.mean(k.square(self.critic(images) - labels))
        self.steppers[0].apply(tape.gradient(critics, self.critic.weights), self.critic.weights)
        with k.tape() as tape:
            generators = k.mean(k.square(self.critic(self.generator(k.normal((count, LATENT)))) - 1))
        self.steppers[1].apply(tape.gradient(generators, self.generator.weights), self.generator.weights)
        return {"critic": critics, "generator": generators}


def main() -> None:
    x = np.random.default_rng(0).random((BATCH * STEPS, 784), "float32")
    models = GAN(WITH_TF), GAN(WITH_OPS)
    seconds = fastest(*(lambda model=model: model.fit(x, batch_size=BATCH, verbose=0) for model in models))
    programs = [[(s.operations, s.shapes, s.flops, s.bytes) for s in sk.inspect(m).steps] for m in models]
    for name, time, program in zip(("tf.*", "keras.ops"), seconds, programs, strict=True):
        print(f"{name}: {time / STEPS * 1e6:.0f} us a step, in {len(program)} kernels")
    print(f"tf.* takes {seconds[0] / seconds[1]:.3f} of the time.", end=" ")
    print("The programs are the same." if programs[0] == programs[1] else "These kernels differ:")
    for pair in itertools.zip_longest(*programs):
        if pair[0] != pair[1]:
            print(*pair, sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
