"""An LSTM over 900-row windows of many days: the loop that people write, and what replaces it.

KERAS_BACKEND=stoker python examples/sliding_windows.py    (needs pandas)
"""

import time

import keras
import numpy as np
import pandas as pd

import stoker as sk

FEATURES, LABELS, LENGTH = [f"feature {i}" for i in range(7)], ["up", "busy", "wide"], 900


def make_days(count):
    """A label says whether a feature has been above zero lately."""
    random = np.random.default_rng(0)
    days = np.repeat(pd.date_range("2024-01-01", periods=count), random.integers(18000, 22000, count))
    frame = pd.DataFrame(random.normal(size=(len(days), 7)).astype("float32"), columns=FEATURES)
    frame[LABELS] = (frame[FEATURES[:3]].ewm(span=10).mean() > 0).astype("int8")
    return frame.assign(day=days)


def make_model(batch_size=None, stateful=False):
    lstm = keras.layers.LSTM(64, return_sequences=True, stateful=stateful)
    model = keras.Sequential([keras.Input((LENGTH, 7), batch_size), lstm, keras.layers.Dense(3, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", weighted_metrics=["binary_accuracy"])
    return model


frame = make_days(16)

# Before: one window at a time. It runs as it is written.
model, start = make_model(), time.perf_counter()
for _, day in frame.groupby("day"):
    x, y = day[FEATURES].to_numpy(), day[LABELS].to_numpy()
    for i in range(50):  # all of them would be len(day) - LENGTH + 1
        loss, accuracy = model.train_on_batch(x[None, i : i + LENGTH], y[None, i : i + LENGTH])
print(f"The loop: {16 * 50 / (time.perf_counter() - start):.0f} windows a second, accuracy {accuracy:.3f}")

# After: the same windows in shuffled batches, with no Python between steps.
options = {"length": LENGTH, "groups": frame["day"], "target": "sequence"}
training, validation = sk.data.Windows(frame[FEATURES], frame[LABELS], shuffle=True, **options).split(0.2)
model, start = make_model(), time.perf_counter()
model.fit(training, steps_per_epoch=100, verbose=0)
rate = 100 * 32 / (time.perf_counter() - start)
print(
    f"Windows: {rate:.0f} windows a second, accuracy {model.evaluate(validation, steps=9, verbose=0)[1]:.3f}"
)

# Or carry the state through each day, and see every row once an epoch instead of 900 times.
days = sk.data.Windows(frame[FEATURES], frame[LABELS], batch_size=8, stateful=True, **options)
model, start = make_model(batch_size=8, stateful=True), time.perf_counter()
accuracy = model.fit(days, epochs=3, verbose=0).history["binary_accuracy"][-1]
print(f"Stateful: three whole epochs in {time.perf_counter() - start:.1f} s, accuracy {accuracy:.3f}")
