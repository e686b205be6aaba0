"""An autoencoder against a classifier, with a train_step in each backend's own style."""

from typing import Any

import keras
from keras import layers, ops

import stoker as sk


class _Pair(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        hidden = [layers.Dense(128, "relu"), layers.Dense(32), layers.Dense(128, "relu")]
        self.autoencoder = keras.Sequential([keras.Input((784,)), *hidden, layers.Dense(784, "sigmoid")])
        self.classifier = keras.Sequential([keras.Input((784,)), layers.Dense(64, "relu"), layers.Dense(1)])
        self.seed = keras.random.SeedGenerator(0)
        self.tracker = keras.metrics.Mean("loss")
        self.players = [self.classifier, self.autoencoder]
        self.steppers = [keras.optimizers.Adam() for _ in self.players]
        for player, stepper in zip(self.players, self.steppers, strict=True):
            stepper.build(player.trainable_weights)
        self.built = True

    def call(self, images: Any) -> Any:
        return self.autoencoder(images)

    def objectives(self, images: Any) -> tuple[Any, Any]:
        """Each player's."""
        count = ops.shape(images)[0]
        reconstructions = self.autoencoder(images)
        error = ops.mean(ops.sum(ops.square(reconstructions - images), 1))
        order = keras.random.shuffle(ops.arange(2 * count), seed=self.seed)
        mixed = ops.take(ops.concatenate([reconstructions, images]), order, 0)
        labels = ops.cast(order >= count, "float32")[:, None]
        classification = ops.mean(ops.binary_crossentropy(labels, self.classifier(mixed), from_logits=True))
        self.tracker.update_state(error)
        return classification, error - classification


# Keras names a model for its class, and TensorFlow refuses a name that starts with an underscore.
class PairWithTape(_Pair):
    def train_step(self, data: Any) -> Any:
        framework = sk if keras.backend.backend() == "stoker" else keras.src.utils.module_utils.tensorflow
        with framework.GradientTape(persistent=True) as tape:
            losses = self.objectives(data[0])
        for loss, player, stepper in zip(losses, self.players, self.steppers, strict=True):
            stepper.apply(tape.gradient(loss, player.trainable_weights))
        return {"loss": self.tracker.result()}


class PairWithJax(_Pair):
    def compile(self, *args: Any, **options: Any) -> None:
        super().compile(*args, **options)
        # Keras threads the variables of one optimizer through a step.
        self.optimizer._variables = [v for stepper in self.steppers for v in stepper.variables]
        self.optimizer.built = True

    def train_step(self, state: Any, data: Any) -> Any:
        import jax

        groups = (
            self.trainable_variables,
            self.non_trainable_variables,
            self.optimizer.variables,
            self.metrics_variables,
        )
        start = [
            pair
            for group, values in zip(groups, state, strict=True)
            for pair in zip(group, values, strict=True)
        ]

        def losses(*weights: Any) -> Any:
            own = [
                pair
                for p, w in zip(self.players, weights, strict=True)
                for pair in zip(p.trainable_weights, w, strict=True)
            ]
            with keras.StatelessScope(start + own) as scope:
                both = self.objectives(data[0])
            return both, [[scope.get_current_value(v) for v in group] for group in groups[1::2]]

        values = {id(v): value for v, value in start}
        weights = [[values[id(v)] for v in player.trainable_weights] for player in self.players]
        _, pull_back, (others, metrics) = jax.vjp(losses, *weights, has_aux=True)
        with keras.StatelessScope(start + list(zip(groups[3], metrics, strict=True))) as scope:
            for i, stepper in enumerate(self.steppers):
                stepper.apply(pull_back((1.0 - i, float(i)))[i])
            logs = {"loss": self.tracker.result()}
        trained, moments = ([scope.get_current_value(v) for v in group] for group in groups[0::2])
        return logs, (trained, others, moments, metrics)


def make_model() -> Any:
    return PairWithJax() if keras.backend.backend() == "jax" else PairWithTape()
