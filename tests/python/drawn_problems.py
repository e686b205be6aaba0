"""A model with its data and options, drawn from a seed."""

import collections
import random

import keras
import numpy as np
import pandas as pd
from keras import layers, losses, ops, optimizers

CLASSES = 3
POLICIES = ["float32"] * 5 + ["float64"] * 2 + ["mixed_bfloat16", "mixed_float16"]
# Each holds the drawn values exactly.
FLOATS = ["float32", "float64", "float16", ">f4"]
INTEGERS = ["int32", "int64", "uint8", "float32", "float64"]


class Gate(layers.Layer):
    """A user's layer, with a loss and a state of its own."""

    def build(self, shape):
        self.scale = self.add_weight(shape[-1:], "ones")
        self.level = self.add_weight((), "zeros", trainable=False, autocast=False)

    def call(self, x, training=False):
        if training:
            self.level.assign(0.5 * self.level + ops.cast(ops.mean(x), self.level.dtype))
        self.add_loss(0.01 * ops.mean(ops.square(x)))
        return x * ops.sigmoid(self.scale) + ops.cast(self.level, x.dtype) / 8


def _recurrent(r):
    kind = r.choice([layers.LSTM, layers.GRU, layers.SimpleRNN])
    direction = r.choice(["forward", "forward", "backward", "both"])
    layer = kind(3, go_backwards=direction == "backward", dropout=r.choice([0, 0.25]))
    return layers.Bidirectional(layer) if direction == "both" else layer


def _sequence(r, x):
    kind = r.choice(["recurrent", "convolution", "attention"])
    if kind == "recurrent":
        return _recurrent(r)(x)
    if kind == "convolution":
        return layers.Flatten()(layers.Conv1D(2, 2, padding="causal", activation="tanh")(x))
    return layers.GlobalAveragePooling1D()(layers.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True))


def _tokens(r, x):
    x = layers.Embedding(7, 4, mask_zero=r.random() < 0.5)(x)
    return _recurrent(r)(x) if r.random() < 0.5 else layers.GlobalAveragePooling1D()(x)


def _image(r, x):
    x = layers.Conv2D(2, 3, padding="same", activation="tanh")(x)
    return layers.Flatten()(layers.AveragePooling2D(2)(x))


INPUTS = {
    "vector": ((5,), lambda r, x: layers.Dense(4)(x)),
    "sequence": ((4, 3), _sequence),
    "tokens": ((4,), _tokens),
    "image": ((4, 4, 2), _image),
}
TRUNK = [
    lambda r: layers.Dense(6, r.choice(["tanh", "gelu", "silu"]), kernel_regularizer=r.choice([None, "l2"])),
    lambda r: layers.Dense(5, "elu", activity_regularizer="l2", kernel_constraint="max_norm"),
    lambda r: layers.Dense(4, "tanh", trainable=False),
    lambda r: layers.BatchNormalization(momentum=0.5, epsilon=0.1),
    lambda r: layers.LayerNormalization(epsilon=0.1),
    lambda r: layers.Dropout(0.25, seed=r.choice([None, 5])),
    lambda r: layers.GaussianNoise(0.1),
    lambda r: Gate(),
]
# The units, the activation, the loss and a metric.
HEADS = {
    "values": lambda r: (2, None, r.choice(["mse", "log_cosh", losses.Huber(reduction="sum")]), "mae"),
    "flags": lambda r: (1, "sigmoid", "binary_crossentropy", "mse"),
    "labels": lambda r: (
        CLASSES,
        "softmax",
        "sparse_categorical_crossentropy",
        "sparse_categorical_crossentropy",
    ),
    "one_hot": lambda r: (CLASSES, None, losses.CategoricalCrossentropy(True, 0.1), "mse"),
}


def _optimizer(r):
    options = r.choice(
        [
            {},
            {"clipnorm": 0.5},
            {"global_clipnorm": 0.5},
            {"clipvalue": 0.1},
            {"weight_decay": 0.1},
            {"use_ema": True, "ema_momentum": 0.5},
            {"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 2},
            {"gradient_accumulation_steps": 2},
        ]
    )
    rate = r.choice([0.02, optimizers.schedules.CosineDecay(0.02, 10)])
    if kind := r.choice([None, optimizers.Adam, optimizers.RMSprop, optimizers.Nadam]):
        return kind(rate, epsilon=0.01, **options)  # or a gradient that is only rounding would take a step
    return optimizers.SGD(rate, 0.5, **options)


def _nested(kind, named):
    if kind == "one":
        return next(iter(named.values()))
    if kind == "deep":
        first, *rest = named
        return [named[first], {name: named[name] for name in rest}]
    return dict(named) if kind == "dict" else list(named.values())


class Problem:
    def __init__(self, seed):
        r, self.seed = random.Random(seed), seed
        self._numbers = np.random.default_rng(seed)
        self.policy = r.choice(POLICIES)
        self._inputs = r.sample(list(INPUTS), r.choice([1, 1, 2, 3]))
        self._heads = r.sample(list(HEADS), r.choice([1, 1, 2]))
        self._input_nest = r.choice(["list", "dict", "deep" if len(self._inputs) > 1 else "one"])
        self._output_nest = r.choice(["list", "dict"]) if len(self._heads) > 1 else "one"
        self.rows, self.batch_size = r.randint(9, 20), r.randint(3, 8)
        self.steps_per_execution = r.choice([1, 1, 2])
        self._x = {name: self._values(name, INPUTS[name][0]) for name in self._inputs}
        self._y = {name: self._values(name, (2,)) for name in self._heads}
        self._weights, self.class_weight = {}, None
        if self._heads == ["labels"] and r.random() < 0.5:
            self.class_weight = {0: 0.5, 1: 2.0, 2: 1.0}
        elif r.random() < 0.5:
            self._weights = {name: self._numbers.integers(0, 5, self.rows) / 2 for name in self._heads}

    def __repr__(self):
        return f"Problem({self.seed}): {self.policy}, {self._inputs} to {self._heads}"

    def _values(self, kind, shape):
        draw = self._numbers.integers
        if kind == "tokens":
            return np.c_[draw(1, 7, self.rows), draw(0, 7, (self.rows, shape[0] - 1))]
        if kind in ("labels", "one_hot"):
            labels = draw(0, CLASSES, self.rows)
            return labels if kind == "labels" else np.eye(CLASSES, dtype=int)[labels]
        return draw(0, 2, (self.rows, 1)) if kind == "flags" else draw(-64, 64, (self.rows, *shape)) / 32

    def model(self, **options):
        """The same at every call."""
        r = random.Random(self.seed)
        keras.utils.set_random_seed(self.seed)
        keras.config.set_dtype_policy(self.policy)
        try:
            float_type = "float64" if self.policy == "float64" else "float32"
            inputs = {
                name: keras.Input(
                    INPUTS[name][0], dtype="int32" if name == "tokens" else float_type, name=name
                )
                for name in self._inputs
            }
            parts = [INPUTS[name][1](r, x) for name, x in inputs.items()]
            x = layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
            for make in r.choices(TRUNK, k=r.randint(1, 3)):
                x = make(r)(x)
            heads = {name: HEADS[name](r) for name in self._heads}
            outputs = {name: layers.Dense(*head[:2], name=name)(x) for name, head in heads.items()}
            model = keras.Model(_nested(self._input_nest, inputs), _nested(self._output_nest, outputs))
            metrics = {name: [head[3]] for name, head in heads.items()}
            model.compile(
                _optimizer(r),
                _nested(self._output_nest, {name: head[2] for name, head in heads.items()}),
                _nested(self._output_nest, {name: r.choice([1.0, 0.5]) for name in heads}),
                **{r.choice(["metrics", "weighted_metrics"]): _nested(self._output_nest, metrics)},
                steps_per_execution=self.steps_per_execution,
                **options,
            )
        finally:
            keras.config.set_dtype_policy("float32")
        return model

    def data(self, rows=slice(None), form=None, frames=False):
        """x, y and any weights. With a number for `form`, in the dtypes, layouts and orders that it draws."""
        r = random.Random(form)

        def stored(values):
            is_whole = values.dtype.kind == "i"
            if form is None:
                return values[rows].astype("int32" if is_whole else "float32")
            values = values[rows].astype(r.choice(INTEGERS if is_whole else FLOATS))
            if frames and values.ndim == 2 and values.dtype.isnative and r.random() < 0.3:
                return pd.DataFrame(values)
            return r.choice(
                [values, np.asfortranarray(values), values.repeat(2, 0)[::2], values[::-1].copy()[::-1]]
            )

        def nested(kind, named):
            nest = _nested(kind, {name: stored(values) for name, values in named.items()})
            if form is not None and isinstance(nest, dict):
                return r.choice([dict, collections.OrderedDict])(r.sample(list(nest.items()), len(nest)))
            return r.choice([list, tuple])(nest) if form is not None and isinstance(nest, list) else nest

        weights = [nested(self._output_nest, self._weights)] if self._weights else []
        return nested(self._input_nest, self._x), nested(self._output_nest, self._y), *weights

    def batches(self, form=None, with_class_weights=False):
        for first in range(0, self.rows, self.batch_size):
            batch = self.data(slice(first, first + self.batch_size), form)
            if with_class_weights and self.class_weight:
                batch = *batch, np.float32([self.class_weight[label] for label in batch[1]])
            yield batch
