"""Trainings that any backend can run from the same weights and batches. As a script, saves them all."""

import gzip
import os
import pickle
import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers, optimizers

FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
OPTIMIZERS = ("sgd", "adam", "adamw", "rmsprop")


def fifty_batches():
    with (
        gzip.open(FASHION / "train-images-idx3-ubyte.gz") as images,
        gzip.open(FASHION / "train-labels-idx1-ubyte.gz") as labels,
    ):
        x = np.frombuffer(images.read(16 + 1600 * 784), np.uint8, offset=16).reshape(-1, 784)
        return x / np.float32(255), np.frombuffer(labels.read(8 + 1600), np.uint8, offset=8)


def with_fixed_weights(model):
    # From this seed, no ReLU of the mlp gets an input within 2e-6 of zero in float64. Where one does, float32
    # may take the other side, and the distance between runs measures that accident instead of rounding.
    random = np.random.default_rng(7)
    for weight in model.trainable_weights:
        weight.assign(random.normal(size=weight.shape) / np.sqrt(weight.shape[0]))
    return model


def mlp():
    return with_fixed_weights(
        keras.Sequential([keras.Input((784,)), layers.Dense(128, "relu"), layers.Dense(10, "softmax")])
    )


def train_mlp(optimizer):
    model = mlp()
    model.compile(optimizer, "sparse_categorical_crossentropy")
    model.fit(*fifty_batches(), shuffle=False, verbose=0)
    return model.get_weights()


def dense(units=8, activation="tanh", **options):
    return layers.Dense(units, activation, **options)


# name: (layers before the last, optimizer, loss, metrics)
VARIANTS = {
    "normalisations": lambda: (
        [dense(use_bias=False, activation=None), layers.BatchNormalization(), layers.LayerNormalization()],
        "sgd",
        "huber",
        ["mae"],
    ),
    "activations": lambda: (
        [dense(8, a) for a in ("gelu", "selu", "silu", "softplus", "elu", "leaky_relu")],
        "nadam",
        "log_cosh",
        ["r2_score"],
    ),
    "penalties": lambda: (
        [
            dense(
                kernel_regularizer=keras.regularizers.L1L2(0.01, 0.01),
                activity_regularizer="l2",
                kernel_constraint=keras.constraints.MaxNorm(0.8),
            )
        ],
        optimizers.SGD(0.05, momentum=0.9, nesterov=True, global_clipnorm=0.3),
        "mse",
        ["root_mean_squared_error"],
    ),
    "accumulation and averaging": lambda: (
        [dense()],
        optimizers.Adam(
            0.01, amsgrad=True, gradient_accumulation_steps=3, use_ema=True, ema_overwrite_frequency=2
        ),
        "mae",
        [],
    ),
    "schedule": lambda: (
        [dense()],
        optimizers.Adagrad(optimizers.schedules.CosineDecay(0.1, 10)),
        "binary_crossentropy",
        ["auc", "precision"],
    ),
    "attention": lambda: (
        [layers.Reshape((3, 4)), layers.EinsumDense("abc,cd->abd", (3, 5)), layers.GlobalAveragePooling1D()],
        "adamax",
        "categorical_crossentropy",
        ["categorical_accuracy"],
    ),
}


def train_variant(name):
    hidden, optimizer, loss, metrics = VARIANTS[name]()
    last = {"binary_crossentropy": "sigmoid", "categorical_crossentropy": "softmax"}.get(loss)
    model = with_fixed_weights(keras.Sequential([keras.Input((12,)), *hidden, dense(3, last)]))
    model.compile(optimizer, loss, metrics=metrics)
    x = np.random.default_rng(1).normal(size=(200, 12)).astype("float32")
    y = np.eye(3, dtype="float32")[x[:, :3].argmax(1)]
    history = model.fit(x, y, epochs=2, shuffle=False, validation_split=0.15, verbose=0).history
    return history, model.get_weights()


if __name__ == "__main__":
    results = {name: train_mlp(name) for name in OPTIMIZERS} | {
        name: train_variant(name) for name in VARIANTS
    }
    Path(sys.argv[1]).write_bytes(pickle.dumps((keras.backend.backend(), results)))
