"""A model whose files go between backends. As a script, resumes from one folder and saves into another."""

import pickle
import sys
from pathlib import Path

import h5py
import keras
import numpy as np
from keras import layers
from keras.src.legacy.saving import legacy_h5_format

FILES = ("model.keras", "model.weights.h5", "model.h5")
_random = np.random.default_rng(0)
X = [_random.normal(size=(16, 6, 6, 2)).astype("float32"), _random.normal(size=(16, 5, 3)).astype("float32")]
Y = _random.integers(0, 3, 16)


def build():
    image, series = keras.Input((6, 6, 2)), keras.Input((5, 3))
    seen = layers.GlobalMaxPooling2D()(
        layers.BatchNormalization()(layers.Conv2D(4, 3, use_bias=False)(image))
    )
    read = layers.GRU(4)(series)
    model = keras.Model([image, series], layers.Dense(3, "softmax")(layers.Concatenate()([seen, read])))
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    return model


def state(model):
    return [variable.numpy() for variable in model.weights + model.optimizer.variables]


def train(model):
    model.fit(X, Y, batch_size=8, shuffle=False, verbose=0)
    return state(model)


def save(folder):
    """Returns the state that was saved, and the state an epoch later."""
    model = build()
    saved = train(model)
    for name in FILES:
        (model.save_weights if "weights" in name else model.save)(folder / name)
    return saved, train(model)


def resume(path):
    if path.name == "model.h5" and keras.backend.backend() != "stoker":
        # Keras itself cannot restore the optimizer of a legacy file, so that is read out for it.
        model = keras.saving.load_model(path, compile=False)
        model.compile(keras.optimizers.Adam(), "sparse_categorical_crossentropy")
        model.optimizer.build(model.trainable_weights)
        with h5py.File(path) as file:
            model.optimizer.set_weights(legacy_h5_format.load_optimizer_weights_from_hdf5_group(file))
    elif "weights" not in path.name:
        model = keras.saving.load_model(path)
    else:
        model = build()
        model.optimizer.build(model.trainable_weights)
        model.load_weights(path)
    return state(model), train(model)


if __name__ == "__main__":
    theirs, own = Path(sys.argv[1]), Path(sys.argv[2])
    results = keras.backend.backend(), save(own), {name: resume(theirs / name) for name in FILES}
    (own / "results.pickle").write_bytes(pickle.dumps(results))
