"""Models that read strings. As a script, it saves what they give under the backend at hand."""

import pickle
import sys

import keras
import numpy as np
import tensorflow as tf
from keras import layers

WORDS = ["crème", "Straße", "東京", "a", "b", "good", "bad", "🙂"]
_rng = np.random.default_rng(0)
ROWS = 22
TAGS = _rng.choice([*WORDS, "unheard", ""], (ROWS, 3)).astype(object)
TEXTS = np.array(
    [" ".join(_rng.choice([*WORDS, "Good!", "é"], n)) for n in _rng.integers(1, 7, ROWS)], object
)
Y = _rng.normal(size=(ROWS, 1)).astype("float32")
TABLE = {
    "town": TAGS[:, 0],
    "shop": TAGS[:, 1],
    "age": _rng.uniform(0, 90, ROWS).astype("float32"),
    "size": _rng.normal(size=ROWS).astype("float32"),
    "kind": _rng.integers(0, 5, ROWS).astype("int32"),
    "user": _rng.integers(-(10**9), 10**9, ROWS).astype("int32"),
}


def pooled(rows):
    return [layers.Embedding(rows, 3), layers.GlobalAveragePooling1D(), layers.Dense(1)]


def on_strings(shape, *stack):
    return keras.Sequential([keras.Input(shape, dtype="string"), *stack])


def vectorizer(**options):
    layer = layers.TextVectorization(**options)
    layer.adapt(TEXTS)
    return layer


def sentiment():
    return on_strings((1,), vectorizer(output_sequence_length=5), *pooled(16))


def feature_space():
    kinds = {
        "town": "string_categorical",
        "shop": "string_hashed",
        "age": "float_discretized",
        "size": "float_normalized",
        "kind": "integer_categorical",
        "user": "integer_hashed",
    }
    crosses = [("town", "age"), ("kind", "user")]
    space = keras.utils.FeatureSpace(kinds, "concat", crosses, 7, hashing_dim=5, num_discretization_bins=4)
    space.adapt(tf.data.Dataset.from_tensor_slices(TABLE))
    return space


class Wrapper(keras.Model):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, parts

    def call(self, x):
        return self.function(x, *self.parts)


def features():
    space = feature_space()
    return keras.Model(space.get_inputs(), layers.Dense(1)(space.get_encoded_features()))


def nested():
    text, size = keras.Input((1,), dtype="string", name="text"), keras.Input((1,), name="size")
    return keras.Model(
        {"text": text, "size": size}, layers.Dense(1)(layers.Concatenate()([sentiment()(text), size]))
    )


def two_towers(x, lookup, hashing, embed, dense):
    names = tf.strings.lower(x["town"])
    pair = keras.ops.stack([lookup(names), hashing(x["shop"] + "/" + names)], 1)
    length = keras.ops.cast(tf.strings.length(x["shop"]), "float32")
    return (
        dense(keras.ops.sum(embed(pair), 1)) + (length * keras.ops.cast(x["town"] == "a", "float32"))[:, None]
    )


def ragged(x, lookup, *stack):
    x = lookup(tf.strings.split(x)).to_tensor()
    for layer in stack:
        x = layer(x)
    return x


def lookup(**options):
    return layers.StringLookup(vocabulary=WORDS, **options)


def flat():
    return layers.Flatten(), layers.Dense(1)


MODELS = {
    "int": lambda: (on_strings((3,), lookup(mask_token="", num_oov_indices=3), *pooled(12)), TAGS),
    "one_hot": lambda: (on_strings((3,), lookup(output_mode="one_hot"), *flat()), TAGS),
    "count": lambda: (on_strings((3,), lookup(output_mode="count", mask_token=""), layers.Dense(1)), TAGS),
    "hashing": lambda: (on_strings((3,), layers.Hashing(9, mask_value="", salt=7), *pooled(9)), TAGS),
    "reshaped": lambda: (
        on_strings((3,), layers.Reshape((3, 1)), layers.Flatten(), lookup(), *pooled(9)),
        TAGS,
    ),
    "sentiment": lambda: (sentiment(), TEXTS),
    "any_length": lambda: (keras.Sequential([vectorizer(), *pooled(16)]), TEXTS),
    "tf_idf": lambda: (on_strings((), vectorizer(output_mode="tf_idf", ngrams=2), layers.Dense(1)), TEXTS),
    "standardize": lambda: (
        on_strings((), vectorizer(standardize=tf.strings.upper, output_sequence_length=4), *pooled(16)),
        TEXTS,
    ),
    "features": lambda: (features(), TABLE),
    "called_features": lambda: (
        Wrapper(lambda x, f, dense: dense(f(x)), feature_space(), layers.Dense(1)),
        TABLE,
    ),
    "nested": lambda: (nested(), {"text": TEXTS[:, None], "size": TABLE["size"][:, None]}),
    "subclass": lambda: (
        Wrapper(two_towers, lookup(), layers.Hashing(9), layers.Embedding(9, 2), layers.Dense(1)),
        {"town": TABLE["town"], "shop": TABLE["shop"]},
    ),
    "ragged": lambda: (Wrapper(ragged, lookup(), *pooled(9)), TEXTS),
}


def prepared(name, **options):
    model, x = MODELS[name]()
    model(keras.tree.map_structure(tf.constant, x))
    rng = np.random.default_rng(1)
    for weight in model.trainable_weights:
        weight.assign(rng.normal(0, 0.3, weight.shape))
    model.compile(keras.optimizers.SGD(0.02), "mse", **options)
    return model, x


def results(name, **options):
    model, x = prepared(name, **options)
    if keras.config.backend() == "tensorflow":  # which takes no NumPy strings
        x = keras.tree.map_structure(tf.constant, x)
    losses = model.fit(x, Y, 8, epochs=2, shuffle=False, verbose=0).history["loss"]
    return np.r_[losses, model.predict(x, 8, verbose=0).ravel()]


if __name__ == "__main__":
    with open(sys.argv[1], "wb") as file:
        pickle.dump({name: results(name, run_eagerly=True) for name in MODELS}, file)
