"""A variational autoencoder (Kingma and Welling, 2014).

KERAS_BACKEND=stoker python examples/vae.py [EPOCHS]
"""

import sys

import keras
from images import draw, training_images
from keras import layers, ops

import stoker as sk

LATENT = 8


class Vae(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder = keras.Sequential(
            [layers.Flatten(), layers.Dense(256, "relu"), layers.Dense(2 * LATENT)]
        )
        self.decoder = keras.Sequential(
            [layers.Dense(256, "relu"), layers.Dense(784, "sigmoid"), layers.Reshape((28, 28, 1))]
        )
        self.seed = keras.random.SeedGenerator()
        self.tracker = keras.metrics.Mean("negative_elbo")

    def negative_elbo(self, images):
        mean, log_variance = ops.split(self.encoder(images), 2, axis=1)
        code = mean + ops.exp(log_variance / 2) * keras.random.normal(ops.shape(mean), seed=self.seed)
        reconstruction = ops.sum(ops.binary_crossentropy(images, self.decoder(code)), axis=(1, 2, 3))
        divergence = ops.sum(ops.square(mean) + ops.exp(log_variance) - 1 - log_variance, axis=1) / 2
        self.tracker.update_state(reconstruction + divergence)
        return ops.mean(reconstruction + divergence)

    def train_step(self, images):
        with sk.GradientTape() as tape:
            loss = self.negative_elbo(images)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {self.tracker.name: self.tracker.result()}

    def test_step(self, images):
        self.negative_elbo(images)
        return {self.tracker.name: self.tracker.result()}


def main(epochs=10):
    model = Vae()
    model.compile("adam")
    model.fit(training_images(), batch_size=64, epochs=int(epochs), validation_split=0.1, verbose=2)
    draw("vae.png", *(model.decoder(keras.random.normal((12, LATENT))) for _ in range(3)))


if __name__ == "__main__":
    main(*sys.argv[1:])
