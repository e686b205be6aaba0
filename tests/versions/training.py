"""A model of many kinds of layer. As a script: `write RESULTS FOLDER`, or `read RESULTS FOLDER...`."""

import contextlib
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
from fixture_dropout import dropout_of_the_fixtures
from keras import layers
from parity import runs

import stoker as sk

_random = np.random.RandomState(0)  # whose stream NumPy never changes
X = [_random.normal(size=(40, 6, 6, 2)).astype("float32"), _random.randint(0, 5, (40, 7)).astype("int32")]
X[1][::2, 4:] = 0
Y = _random.randint(0, 3, 40)


def network(seed=1, normalization=layers.LayerNormalization):
    keras.utils.set_random_seed(seed)
    image, words = keras.Input((6, 6, 2)), keras.Input((7,), dtype="int32")
    seen = layers.Conv2D(4, 3, use_bias=False)(sk.layers.RandomRoll(1, max_shift=2)(image))
    seen = layers.MaxPooling2D()(layers.ReLU()(layers.BatchNormalization()(seen)))
    seen = layers.GlobalAveragePooling2D()(layers.Conv2DTranspose(3, 3, 2, "same")(seen))
    read = layers.Embedding(5, 4, mask_zero=True)(words)
    read = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(read)
    # Keras 3.15 changed the scale of attention's default initializer.
    attention = layers.MultiHeadAttention(2, 2, kernel_initializer=keras.initializers.RandomNormal(0, 0.5))
    read = layers.GRU(3)(normalization()(read + attention(read, read)))
    both = layers.Dropout(0.2)(layers.Concatenate()([seen, read]))
    model = keras.Model([image, words], layers.Dense(3, "softmax", kernel_regularizer="l2")(both))
    model.compile(keras.optimizers.AdamW(0.01), keras.losses.SparseCategoricalCrossentropy())
    return model


def state(model):
    return [variable.numpy() for variable in model.weights + model.optimizer.variables]


def train(model, folder, epochs):
    model.fit(X, Y, 8, epochs, verbose=0, callbacks=[sk.callbacks.Checkpoint(folder, every=5)])
    return state(model)


def write(folder):
    model = network()
    results = {"start": model.get_weights(), "saved": train(model, folder / "checkpoints", 1)}
    results["predictions"] = model.predict(X, verbose=0)
    model.save(folder / "model.keras")
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        results["trained"] = train(network(), one, 3)
        results["unnormalized"] = train(network(normalization=layers.Identity), other, 3)
    results["variants"] = {name: runs.train_variant(name)[1] for name in runs.VARIANTS}
    return results


def read(folder):
    model = keras.saving.load_model(folder / "model.keras")
    results = {"saved": state(model), "predictions": model.predict(X, verbose=0)}
    draws = dropout_of_the_fixtures() if folder.name.startswith("stoker-") else contextlib.nullcontext()
    with tempfile.TemporaryDirectory() as scratch, draws:
        shutil.copytree(folder / "checkpoints", scratch, dirs_exist_ok=True)
        results["trained"] = train(network(seed=99), scratch, 3)
    return results


if __name__ == "__main__":
    command, output, *folders = sys.argv[1], *map(Path, sys.argv[2:])
    results = write(*folders) if command == "write" else {folder.name: read(folder) for folder in folders}
    output.write_bytes(pickle.dumps((keras.__version__, results)))
