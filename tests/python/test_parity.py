"""Training agrees with Keras on JAX."""

import pickle

import numpy as np
import pytest
from parity import float64, runs
from support import run_python


@pytest.fixture(scope="module")
def on_jax(tmp_path_factory):
    path = tmp_path_factory.mktemp("parity") / "jax.pickle"
    run_python(
        f"import runpy; runpy.run_path({runs.__file__!r}, run_name='__main__')", path, KERAS_BACKEND="jax"
    )
    backend, results = pickle.loads(path.read_bytes())
    assert backend == "jax"
    return results


def distance(weights, exact):
    return np.sqrt(sum(np.square(w - e).sum() for w, e in zip(weights, exact, strict=True)))


@pytest.mark.parametrize("optimizer", runs.OPTIMIZERS)
def test_fifty_steps_stay_within_four_times_the_error_of_jax(optimizer, on_jax, every_target):
    start = runs.mlp().get_weights()
    exact = float64.train(optimizer, start, *runs.fifty_batches())
    ours, theirs = distance(runs.train_mlp(optimizer), exact), distance(on_jax[optimizer], exact)
    print(f"{optimizer}: error {ours:.3g}, JAX's {theirs:.3g}, ratio {ours / theirs:.2f}")
    assert theirs < 1e-4 * distance(start, exact), "the float64 run must be the same training"
    assert ours <= 4 * theirs


@pytest.mark.parametrize("name", runs.VARIANTS)
def test_other_layers_losses_and_optimizers(name, on_jax):
    history, weights = runs.train_variant(name)
    their_history, their_weights = on_jax[name]
    assert history == {
        key: pytest.approx(values, rel=1e-4, abs=1e-6) for key, values in their_history.items()
    }
    for ours, theirs in zip(weights, their_weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)
