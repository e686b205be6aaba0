"""What recurrent options and single-batch calls cost, and the memory that Windows takes."""

import os
from collections.abc import Callable
from typing import Any

os.environ["KERAS_BACKEND"] = "stoker"

import keras
import numpy as np
from keras import layers
from timing import fastest, peak_bytes_added

import stoker as sk

RANDOM = np.random.default_rng(0)


def epoch_of(x: np.ndarray, *hidden: Any) -> Callable[[], object]:
    model = keras.Sequential([keras.Input(x.shape[1:]), *hidden, layers.Dense(1)])
    model.compile("adam", "mse")
    return lambda: model.fit(x, x[:, 0, :1], verbose=0)


def cost_of_options() -> None:
    x = RANDOM.normal(size=(640, 100, 32)).astype("float32")
    x[::2, 95:] = 0
    for layer in (layers.LSTM, layers.GRU):
        plain, dropped, masked = fastest(
            epoch_of(x, layer(128)),
            epoch_of(x, layer(128, recurrent_dropout=0.2)),
            epoch_of(x, layers.Masking(), layer(128)),
        )
        print(
            f"{layer.__name__}(128): recurrent dropout {dropped / plain - 1:+.0%}, "
            f"a mask {masked / plain - 1:+.0%}"
        )


def cost_of_a_call() -> None:
    model = keras.Sequential(
        [keras.Input((5, 7)), layers.LSTM(16, return_sequences=True), layers.Dense(3, "sigmoid")]
    )
    model.compile("adam", "binary_crossentropy", metrics=["binary_accuracy"])
    count = 5000
    x = RANDOM.normal(size=(count, 5, 7)).astype("float32")
    y = (x[..., :3] > 0).astype("int8")
    times = fastest(
        lambda: [model.train_on_batch(x[i : i + 1], y[i : i + 1]) for i in range(count)],
        lambda: model.fit(x, y, batch_size=1, verbose=0),
        lambda: [model.predict_on_batch(x[i : i + 1]) for i in range(count)],
        lambda: model.predict(x, batch_size=1, verbose=0),
    )
    for name, alone, in_loop in (("train_on_batch", *times[:2]), ("predict_on_batch", *times[2:])):
        print(f"{name} adds {(alone - in_loop) / count * 1e6:.1f} us to the step")


def memory_of_windows() -> None:
    day = np.repeat(np.arange(250, dtype="int16"), 20000)
    x = RANDOM.standard_normal((len(day), 7), "float32")
    y = (x[:, :3] > 0).view("int8")
    model = keras.Sequential(
        [keras.Input((900, 7)), layers.LSTM(64, return_sequences=True), layers.Dense(3, "sigmoid")]
    )
    model.compile("adam", "binary_crossentropy")
    options = {"length": 900, "groups": day, "target": "sequence"}
    added = peak_bytes_added(
        lambda: model.fit(sk.data.Windows(x, y, **options), steps_per_epoch=200, verbose=0)
    )
    print(
        f"250 days, 200 steps: {added / 1e6:.0f} MB more at the peak, {added / x.nbytes:.2f} times the series"
    )


if __name__ == "__main__":
    memory_of_windows()
    cost_of_options()
    cost_of_a_call()
