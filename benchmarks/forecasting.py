"""What Windows over many series costs: to build, to hold, and in each step beside ready-made arrays.

python benchmarks/forecasting.py [steps] [building]
"""

import os
import sys
from functools import partial
from typing import Any

os.environ["KERAS_BACKEND"] = "stoker"

import keras
import numpy as np
import pandas as pd
from keras import layers
from timing import fastest, peak_bytes_added

import stoker as sk

RANDOM = np.random.default_rng(0)
DAYS = 1000


def sales(shops: int) -> pd.DataFrame:
    shop, rows = np.repeat(np.arange(shops), DAYS), shops * DAYS
    columns = {name: RANDOM.normal(size=rows) for name in ("sold", "price", "offer")}
    days = np.tile(pd.date_range("2022-01-01", periods=DAYS), shops)
    return pd.DataFrame({"shop": shop, "day": days, **columns, "area": shop % 50})


def windows_of(frame: pd.DataFrame, **options: Any) -> sk.data.Windows:
    inputs = {
        "past": frame[["sold", "price"]],
        "ahead": sk.data.Future(frame["offer"]),
        "area": sk.data.Static(frame["area"]),
    }
    options |= {"groups": frame["shop"], "times": frame["day"], "max_gap": "1D"}
    return sk.data.Windows(inputs, frame["sold"], length=28, horizon=1, target_steps=7, **options)


def forecaster(*history: Any) -> keras.Model:
    past, ahead = keras.Input((28, 2), name="past"), keras.Input((7, 1), name="ahead")
    area = keras.Input((1,), dtype="int64", name="area")
    parts = [keras.Sequential(list(history))(past), ahead, layers.Embedding(50, 4)(area)]
    hidden = layers.Dense(64, "relu")(layers.concatenate([layers.Flatten()(part) for part in parts]))
    model = keras.Model([past, ahead, area], layers.Dense(7)(hidden))
    model.compile("adam", "mse")
    return model


def steps() -> None:
    frame = sales(100)
    made = keras.tree.map_structure(
        lambda part: part.astype("float32") if part.dtype.kind == "f" else part,
        windows_of(frame, batch_size=len(frame))[0],
    )
    for name, layer, count in (
        ("Dense(64)", layers.Flatten, 3000),
        ("GRU(32)", partial(layers.GRU, 32), 400),
    ):
        for batch_size in (32, 256):
            model, taken = forecaster(layer()), count * 32 // batch_size
            fit = partial(model.fit, steps_per_epoch=taken, verbose=0)
            in_place, copied = (
                windows_of(rows, batch_size=batch_size, shuffle=True)
                for rows in (frame, frame.sample(frac=1))
            )
            arrays, *ours = fastest(
                partial(fit, *made, batch_size=batch_size),
                partial(fit, in_place),
                partial(fit, copied),
                turns=15,
            )
            print(
                f"{name}, batches of {batch_size}: {arrays / taken * 1e6:.1f} us a step on arrays, "
                f"{ours[0] / arrays - 1:+.0%} on a sorted frame, {ours[1] / arrays - 1:+.0%} if shuffled"
            )


def building() -> None:
    frames = [sales(1000), sales(10000)]
    orders = {
        "by shop": lambda frame: frame,
        "by day": lambda frame: frame.take(np.arange(len(frame)).reshape(-1, DAYS).T.ravel()),
        "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    }
    for name, arrange in orders.items():
        small, large = map(arrange, frames)
        added = peak_bytes_added(partial(windows_of, large)) / large.memory_usage(index=False).sum()
        tenth, whole = fastest(partial(windows_of, small), partial(windows_of, large), turns=2)
        print(
            f"10 million rows {name}: {whole:.2f} s, {whole / tenth:.1f} times as long as 1 million, "
            f"with a peak of {added:.2f} times the frame"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("steps", "building"):
        {"steps": steps, "building": building}[part]()
