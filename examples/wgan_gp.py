"""A convolutional Wasserstein GAN with a gradient penalty (Gulrajani et al., 2017).

KERAS_BACKEND=stoker python examples/wgan_gp.py [EPOCHS] [STEPS_PER_EPOCH]
"""

import sys

import keras
from images import draw, training_images
from keras import layers, ops

import stoker as sk

LATENT, CRITIC_STEPS, PENALTY_WEIGHT = 64, 3, 10


def make_generator():
    return keras.Sequential(
        [
            keras.Input((LATENT,)),
            layers.Dense(7 * 7 * 32, "relu"),
            layers.Reshape((7, 7, 32)),
            layers.Conv2DTranspose(16, 4, 2, "same", activation="relu"),
            layers.Conv2DTranspose(1, 4, 2, "same", activation="sigmoid"),
        ]
    )


def make_critic():
    convolutions = [layers.Conv2D(filters, 4, 2, "same", activation="leaky_relu") for filters in (16, 32)]
    return keras.Sequential([keras.Input((28, 28, 1)), *convolutions, layers.Flatten(), layers.Dense(1)])


class WganGp(keras.Model):
    def __init__(self, generator, critic):
        super().__init__()
        self.generator, self.critic = generator, critic
        self.seed = keras.random.SeedGenerator()
        self.distance = keras.metrics.Mean("distance")

    def compile(self, generator_optimizer, critic_optimizer):
        super().compile(None)
        self.generator_optimizer, self.critic_optimizer = generator_optimizer, critic_optimizer

    def noise(self, draw, shape):
        return draw(shape, seed=self.seed)

    def generate(self, count):
        return self.generator(self.noise(keras.random.normal, (count, LATENT)))

    def penalty(self, real, fake):
        between = real + self.noise(keras.random.uniform, (real.shape[0], 1, 1, 1)) * (fake - real)
        with sk.GradientTape() as tape:
            tape.watch(between)
            score = self.critic(between)
        slope = ops.sqrt(ops.sum(ops.square(tape.gradient(score, between)), axis=(1, 2, 3)))
        return ops.mean(ops.square(slope - 1))

    def train_step(self, real):
        for _ in range(CRITIC_STEPS):
            fake = self.generate(real.shape[0])
            with sk.GradientTape() as tape:
                distance = ops.mean(self.critic(real) - self.critic(fake))
                loss = PENALTY_WEIGHT * self.penalty(real, fake) - distance
            weights = self.critic.trainable_weights
            self.critic_optimizer.apply(tape.gradient(loss, weights), weights)

        with sk.GradientTape() as tape:
            loss = -ops.mean(self.critic(self.generate(real.shape[0])))
        weights = self.generator.trainable_weights
        self.generator_optimizer.apply(tape.gradient(loss, weights), weights)
        self.distance.update_state(distance)
        return {"distance": self.distance.result()}


def main(epochs=3, steps_per_epoch=None):
    model = WganGp(make_generator(), make_critic())
    model.compile(*(keras.optimizers.Adam(1e-3, beta_1=0.5, beta_2=0.9) for _ in range(2)))
    steps = steps_per_epoch and int(steps_per_epoch)
    model.fit(training_images(), batch_size=64, epochs=int(epochs), steps_per_epoch=steps, verbose=2)
    draw("wgan_gp.png", *(model.generate(12) for _ in range(3)))


if __name__ == "__main__":
    main(*sys.argv[1:])
