"""The reference classifier and Keras' optimizers, written out in float64 NumPy."""

import numpy as np


def gradients(weights, x, y):
    w1, b1, w2, b2 = weights
    hidden = np.maximum(x @ w1 + b1, 0)
    logits = hidden @ w2 + b2
    error = np.exp(logits - logits.max(1, keepdims=True))
    error /= error.sum(1, keepdims=True)
    error[np.arange(len(y)), y] -= 1
    error /= len(y)
    back = error @ w2.T * (hidden > 0)
    return [x.T @ back, back.sum(0), hidden.T @ error, error.sum(0)]


def sgd(w, g, state, step):
    return w - 0.01 * g


def adam(w, g, state, step):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
    state["v"] = 0.999 * state.get("v", 0) + 0.001 * g * g
    return w - 0.001 * np.sqrt(1 - 0.999**step) / (1 - 0.9**step) * state["m"] / (np.sqrt(state["v"]) + 1e-7)


def adamw(w, g, state, step):
    return adam(w * (1 - 0.001 * 0.004), g, state, step)


def rmsprop(w, g, state, step):
    state["v"] = 0.9 * state.get("v", 0) + 0.1 * g * g
    return w - 0.001 * g / np.sqrt(state["v"] + 1e-7)


OPTIMIZERS = {update.__name__: update for update in (sgd, adam, adamw, rmsprop)}


def train(optimizer, weights, x, y):
    weights = [w.astype("float64") for w in weights]
    states = [{} for _ in weights]
    for step, first in enumerate(range(0, len(x), 32), 1):
        slopes = gradients(weights, x[first : first + 32].astype("float64"), y[first : first + 32])
        weights = [OPTIMIZERS[optimizer](*each, step) for each in zip(weights, slopes, states, strict=True)]
    return weights
