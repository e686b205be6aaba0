"""Models that read strings or ids, and KerasHub's generate, on the backend that KERAS_BACKEND names.

Usage: text.py [generate]. The times are the process's CPU time, so run it on one core: taskset -c 0.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

RANDOM = np.random.default_rng(0)


def seconds(action: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    """The best of three, after a first call that compiles."""
    times = []
    for _ in range(4):
        start = time.process_time()
        action(*args, **kwargs)
        times.append(time.process_time() - start)
    return min(times[1:])


def fit(name: str, x: Any, dtype: str, *first: Any) -> None:
    head = [layers.Embedding(5001, 16), layers.GlobalAveragePooling1D(), layers.Dense(1)]
    model = keras.Sequential([keras.Input(x.shape[1:], dtype=dtype), *first, *head])
    model.compile("adam", "mse")
    y = RANDOM.normal(size=len(x))
    print(f"{name}: {seconds(model.fit, x, y, epochs=3, verbose=0) * 1e3:.0f} ms for 3 epochs of 200 steps")


def fitting() -> None:
    ids, places = RANDOM.choice(2**40, 5000), RANDOM.integers(0, 4999, (6400, 50))
    fit("no lookup", places[:, :8], "int64")
    fit("IntegerLookup", ids[places[:, :8]], "int64", layers.IntegerLookup(vocabulary=ids))
    fit("Hashing", ids[places[:, :8]], "int64", layers.Hashing(5000))
    words = [f"word{i}" for i in range(4999)]
    texts = tf.constant([" ".join(words[i] for i in row) for row in places])
    fit(
        "TextVectorization",
        texts,
        "string",
        layers.TextVectorization(vocabulary=words, output_sequence_length=50),
    )


def generating() -> None:
    from keras_hub import models

    for name, model, rows, length in [
        ("GPT-2, 2 layers of 32", models.GPT2CausalLM(models.GPT2Backbone(500, 2, 2, 32, 64)), 1, 40),
        ("GPT-2, 4 layers of 256", models.GPT2CausalLM(models.GPT2Backbone(8000, 4, 4, 256, 1024)), 1, 128),
        ("GPT-2, 4 layers of 128", models.GPT2CausalLM(models.GPT2Backbone(1000, 4, 4, 128, 512)), 4, 256),
        (
            "Llama, 4 layers of 256",
            models.LlamaCausalLM(models.LlamaBackbone(8000, 4, 8, 256, 688, 2)),
            1,
            128,
        ),
        (
            "Gemma, 4 layers of 256",
            models.GemmaCausalLM(models.GemmaBackbone(8000, 4, 4, 1, 256, 1024, 64)),
            2,
            128,
        ),
    ]:
        model.compile(sampler="greedy")
        for weight in model.weights:
            weight.assign(
                RANDOM.normal(weight.name in ("gamma", "scale"), 0.1, weight.shape).astype("float32")
            )
        prompt = {
            "token_ids": RANDOM.integers(0, 500, (rows, length), "int32"),
            "padding_mask": np.tile(np.arange(length) < 3, (rows, 1)),
        }
        taken = seconds(model.generate, prompt, stop_token_ids=None)
        total = model.generate(prompt, stop_token_ids=None)["token_ids"].sum()
        print(
            f"{name}, {rows} x {length} tokens: {taken * 1e3:.1f} ms. Their ids add up to {total}.",
            flush=True,
        )


if __name__ == "__main__":
    generating() if sys.argv[1:] == ["generate"] else fitting()
