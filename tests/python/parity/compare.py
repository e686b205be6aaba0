"""Holds Stoker's training, on the current device, to Keras on JAX."""

import os
import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
from processes import run_python

from parity import float64, runs


def run_on_jax(script, folder):
    """The stages of one run of scripts/test share the results."""
    path = Path(os.environ.get("JAX_RESULTS", folder), f"{script.__name__}-{keras.__version__}.pickle")
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        code = f"import runpy; runpy.run_path({script.__file__!r}, run_name='__main__')"
        run_python(code, draft, KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
        draft.replace(path)
    backend, results = pickle.loads(path.read_bytes())
    assert backend == "jax"
    return results


def _distance(weights, exact):
    return np.sqrt(sum(np.square(w - e).sum() for w, e in zip(weights, exact, strict=True)))


def check_fifty_steps(optimizer, on_jax):
    start = runs.mlp().get_weights()
    exact = float64.train(optimizer, start, *runs.fifty_batches())
    ours, theirs = _distance(runs.train_mlp(optimizer), exact), _distance(on_jax[optimizer], exact)
    print(f"{optimizer}: error {ours:.3g}, JAX's {theirs:.3g}, ratio {ours / theirs:.2f}")
    assert theirs < 1e-4 * _distance(start, exact), "the float64 run must be the same training"
    assert ours <= 4 * theirs, (ours, theirs)


def check_variant(name, on_jax):
    history, weights = runs.train_variant(name)
    their_history, their_weights = on_jax[name]
    expected = {key: pytest.approx(values, rel=1e-4, abs=1e-6) for key, values in their_history.items()}
    assert history == expected, (history, their_history)
    for ours, theirs in zip(weights, their_weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)
