"""Each row of the table against TensorFlow itself, in dtype, shape, value and gradient."""

import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tf_op_cases import CASES, DRAWS, MANY

import stoker as sk
from stoker._tensorflow.replacing import find
from stoker._tensorflow.table import TABLE


def each(table):
    return [pytest.param(name, c, id=f"{name}-{i}") for name in table for i, c in enumerate(table[name])]


def as_function(name, case):
    """Of the case's tensors alone, with their values."""
    nest = case.args, case.kwargs
    leaves = tf.nest.flatten(nest)

    def function(tensors):
        given = list(tensors)
        filled = [given.pop(0) if isinstance(x, np.ndarray) else x for x in leaves]
        args, kwargs = tf.nest.pack_sequence_as(nest, filled)
        return tf.nest.flatten(find(name)(*args, **kwargs))

    return function, [x for x in leaves if isinstance(x, np.ndarray)]


def is_float(x):
    return hasattr(x, "dtype") and "float" in x.dtype.name


def weights(x):
    return np.cos(np.arange(np.prod(tuple(x.shape))) + 1).reshape(tuple(x.shape)).astype(x.dtype.name)


def with_gradients(function, case, tape_kind):
    def run(tensors):
        sources = [x for x in tensors if is_float(x)]
        with tape_kind() as tape:
            tape.watch(sources)
            results = [abs(y) if case.up_to_sign else y for y in function(tensors)]
            parts = [
                tf.math.real(y) - tf.math.imag(y)
                for y in results
                if "complex" in str(getattr(y, "dtype", ""))
            ]
            targets = [y * weights(y) for y in [*results, *parts] if is_float(y)]
        try:
            return results, tape.gradient(targets, sources) if targets and sources else []
        except LookupError:  # TensorFlow has no gradient for it
            return results, []

    return run


def assert_same(found, expected, tolerance):
    assert (found is None) == (expected is None)
    if found is not None:
        found, expected = np.asarray(found), np.asarray(expected)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        tolerance = 2e-3 if found.dtype == "float16" else tolerance * (found.dtype.kind in "fc")
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def on_stoker(function, values, compiles):
    """Op by op, and then as one program. A call that has no tensors is Stoker's only in a trace."""
    arrays = [sk.Array(x, x.dtype) for x in values]
    if arrays:
        yield function(arrays)
    if compiles:
        yield sk.compile(function)(arrays)


def assert_both_refuse(function, values):
    with pytest.raises((TypeError, ValueError, tf.errors.OpError)):
        function([tf.constant(x) for x in values])
    with pytest.raises((TypeError, ValueError, IndexError, tf.errors.InvalidArgumentError)):
        next(on_stoker(function, values, True))


def test_every_row_has_a_case():
    assert sorted(TABLE) == sorted([*CASES, *DRAWS])
    assert len({id(find(name)) for name in TABLE}) == len(TABLE) >= 250


def test_the_manual_lists_every_row():
    page = (Path(__file__).parents[2] / "docs/tensorflow.md").read_text().partition("## The functions")[2]
    lines = [re.findall("`(.*?)`", line) for line in page.splitlines() if line.startswith("| `tf")]
    listed = [f"{module}.{name}" for module, *names in lines for name in names]
    assert sorted(listed) == sorted(f"tf.{name}" for name in TABLE)


@pytest.mark.parametrize(("name", "case"), each(CASES))
def test_a_row_gives_what_tensorflow_does(name, case):
    function, values = as_function(name, case)
    if case.is_refused:
        return assert_both_refuse(function, values)
    results, gradients = with_gradients(function, case, tf.GradientTape)([tf.constant(x) for x in values])
    assert not any(isinstance(y, sk.Array) for y in results)
    for ours, our_gradients in on_stoker(
        with_gradients(function, case, sk.GradientTape), values, case.compiles
    ):
        for found, expected in zip(ours, results, strict=True):
            assert isinstance(found, sk.Array) or not isinstance(expected, tf.Tensor) or not case.compiles
            assert_same(found, expected, 1e-5)
        assert len(our_gradients) == len(gradients) or not gradients
        for found, expected in zip(our_gradients, gradients, strict=False):
            if expected is None or found is None:
                assert all(
                    g is None or not np.any(tf.convert_to_tensor(g).numpy()) for g in (found, expected)
                )
            else:
                expected = tf.convert_to_tensor(expected).numpy()
                is_defined = np.isfinite(expected)
                assert_same(np.where(is_defined, found, 0), np.where(is_defined, expected, 0), 5e-5)


@pytest.mark.parametrize(("name", "case"), each(DRAWS))
def test_a_row_draws_as_tensorflow_does(name, case):
    function, values = as_function(name, case)
    if case.is_refused:
        return assert_both_refuse(function, values)

    def sample(function, tensors):
        first = np.asarray(function(tensors)[0])
        if MANY in first.shape:
            return first, np.moveaxis(first, first.shape.index(MANY), 0)
        return first, np.stack([np.asarray(function(tensors)[0]) for _ in range(250)])

    one, expected = sample(function, [tf.constant(x) for x in values])
    ours, found = sample(sk.compile(function), [sk.Array(x) for x in values])
    assert (ours.dtype, ours.shape) == (one.dtype, one.shape)
    # Kolmogorov and Smirnov's distance, for each element. Chance exceeds this bound once in 10^5 times.
    levels = np.quantile(expected, np.linspace(0, 1, 21), axis=0)[:, None] + 1e-5
    distance = abs((found <= levels).mean(1) - (expected <= levels).mean(1)).max()
    assert distance < 3.5 / np.sqrt(len(found))
