"""An autoencoder that learns to fool a classifier, which learns to tell originals from reconstructions.

KERAS_BACKEND=stoker python examples/adversarial.py [EPOCHS] [IMAGE...]
"""

import sys

import keras
import numpy as np
from images import draw, training_images
from keras import layers, ops
from PIL import Image

import stoker as sk


def make_autoencoder():
    image = keras.Input((28, 28, 1))
    code = layers.Dense(32, name="code")(layers.Dense(128, "relu")(layers.Flatten()(image)))
    pixels = layers.Dense(784, "sigmoid")(layers.Dense(128, "relu")(code))
    return keras.Model(image, layers.Reshape((28, 28, 1))(pixels))


def make_classifier():
    """Its output is the logit of being an original."""
    return keras.Sequential(
        [keras.Input((28, 28, 1)), layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(1)]
    )


class Adversarial(keras.Model):
    def __init__(self, autoencoder, classifier):
        super().__init__()
        self.autoencoder, self.classifier = autoencoder, classifier
        self.seed = keras.random.SeedGenerator()
        self.trackers = [keras.metrics.Mean(name) for name in ("reconstruction", "classification")]

    def compile(self, autoencoder_optimizer, classifier_optimizer):
        super().compile(None)
        self.autoencoder_optimizer, self.classifier_optimizer = autoencoder_optimizer, classifier_optimizer

    def order(self, count):
        return keras.random.shuffle(ops.arange(count), seed=self.seed)

    def train_step(self, images):
        count = images.shape[0]
        with sk.GradientTape(persistent=True) as tape:
            reconstructions = self.autoencoder(images)
            reconstruction = ops.mean(ops.sum(ops.square(reconstructions - images), axis=(1, 2, 3)))

            order = self.order(2 * count)
            mixed = ops.take(ops.concatenate([reconstructions, images]), order, axis=0)
            labels = ops.take(ops.concatenate([ops.zeros((count, 1)), ops.ones((count, 1))]), order, axis=0)
            classification = ops.mean(
                ops.binary_crossentropy(labels, self.classifier(mixed), from_logits=True)
            )
            deception = reconstruction - classification

        for loss, model, optimizer in (
            (classification, self.classifier, self.classifier_optimizer),
            (deception, self.autoencoder, self.autoencoder_optimizer),
        ):
            weights = model.trainable_weights
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

        for tracker, value in zip(self.trackers, (reconstruction, classification), strict=True):
            tracker.update_state(value)
        return {tracker.name: tracker.result() for tracker in self.trackers}


def main(epochs=5, *paths):
    images = training_images()
    autoencoder, classifier = make_autoencoder(), make_classifier()
    model = Adversarial(autoencoder, classifier)
    model.compile(keras.optimizers.Adam(), keras.optimizers.Adam())
    model.fit(images, epochs=int(epochs), verbose=2)

    # Cut at an inner tensor, and feed the second half codes that lie between those of two images.
    code = autoencoder.get_layer("code").output
    encoder, decoder = keras.Model(autoencoder.input, code), keras.Model(code, autoencoder.output)
    between = np.linspace(*encoder.predict(images[:2], verbose=0), 12)
    draw("adversarial.png", images[:12], autoencoder(images[:12]), decoder(between))

    # The classifier alone, on any images.
    for path in paths:
        pixels = np.asarray(Image.open(path).convert("L").resize((28, 28))) / 255
        print(
            f"{path}: {ops.sigmoid(classifier(pixels[None, ..., None])).item():.0%} likely to be an original"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
