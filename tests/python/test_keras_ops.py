"""What the adapter adds to the engine's operations."""

import copy
import importlib
import inspect
import re

import keras
import numpy as np
import pytest
from keras import ops
from processes import run_python
from scipy import stats

import keras_stoker.src
import stoker as sk


def test_cond_and_switch_with_variables(run):
    total = keras.Variable(1.0)
    assert (
        run(lambda p: ops.cond(p, lambda: {"a": total.assign_add(2)}, lambda: {"a": total * 0}), True)[
            "a"
        ].item()
        == 3
    )
    assert run(lambda i: ops.switch(i, [lambda x: x, lambda x: x * total], 5.0), 7).item() == 15


def test_loops(run):
    assert (
        run(lambda n: ops.while_loop(lambda i, s: i < n, lambda i, s: (i + 1, s + i), (0, 0)), 5)[1].item()
        == 10
    )
    assert (
        run(lambda x: ops.while_loop(lambda v: True, lambda v: v * 2, x, maximum_iterations=3), 1).item() == 8
    )
    assert run(lambda n: ops.fori_loop(1, n, lambda i, p: p * i, 1), 6).item() == 120
    assert run(sk.grad(lambda x: ops.fori_loop(0, 2, lambda i, p: p * x, x)), 2.0).item() == 12
    carry, steps = run(lambda xs: ops.scan(lambda c, x: (c + x, c), 0, xs, reverse=True), [1, 2, 3])
    assert (carry.item(), steps.tolist()) == (6, [5, 3, 0])
    assert run(lambda xs: ops.map(ops.sum, xs), [[1, 2], [3, 4]]).tolist() == [3, 7]


def test_a_host_call(run):
    a = np.random.default_rng(0).normal(size=(5, 3))
    np.testing.assert_allclose(run(lambda a: ops.matmul(*ops.qr(a * 2)), a), a * 2, atol=1e-5)


@pytest.mark.parametrize(
    ("draw", "mean", "deviation", "low", "high"),
    [
        (lambda shape: keras.random.uniform(shape, 2, 4), 3, 3**-0.5, 2, np.nextafter(4, 0)),
        (lambda shape: keras.random.uniform(shape, dtype="float64"), 0.5, 12**-0.5, 0, np.nextafter(1, 0)),
        (lambda shape: keras.random.normal(shape, 1, 2), 1, 2, -12, 14),
        (keras.random.truncated_normal, 0, 0.87962566, -2, 2),
        (lambda shape: keras.random.randint(shape, -2, 3), 0, 2**0.5, -2, 2),
        (lambda shape: keras.random.categorical(np.log([[0.2, 0.8]]), shape[0]), 0.8, 0.4, 0, 1),
    ],
)
def test_distributions(draw, mean, deviation, low, high, run):
    values = run(lambda: draw((200000,))).numpy().astype("float64")
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.01 * deviation)
    assert low <= values.min() <= values.max() <= high
    assert abs(np.corrcoef(values.flat[1:], values.flat[:-1])[0, 1]) < 0.01


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("gamma", (4.0,)), ("gamma", (0.25,)), ("beta", (2.0, 3.0)), ("beta", (0.5, 0.3))]
    + [("binomial", pair) for pair in ((10, 0.1), (100, 0.45), (10**6, 0.8))],
)
def test_distributions_by_rejection(name, parameters, run):
    values = run(lambda: getattr(keras.random, name)((200000,), *parameters)).numpy()
    exact = getattr(stats, name.replace("binomial", "binom"))(*parameters)
    places = exact.ppf(np.linspace(0.02, 0.98, 49))
    # Kolmogorov's bound, which a right sampler passes 999 times in 1000.
    assert abs((values[:, None] <= places).mean(0) - exact.cdf(places)).max() < 1.95 / 200000**0.5


def test_normalize_in_float16():
    x = sk.array([[0, 0], [300, 400]], "float16")
    np.testing.assert_allclose(ops.normalize(x), [[0, 0], [0.6, 0.8]], rtol=1e-3)
    assert np.isfinite(sk.grad(lambda x: ops.normalize(x).sum())(x).numpy()).all()


def test_shuffle():
    shuffled = keras.random.shuffle(np.arange(50), seed=1).tolist()
    assert sorted(shuffled) == list(range(50)) != shuffled


def test_shapes_are_inferred_for_a_layer_that_declares_none():
    class Widen(keras.Layer):
        def build(self, shape):
            self.table = ops.reshape(ops.arange(40.0), (1, 1, 40))

        def call(self, x):
            return ops.reshape(x, (ops.prod(ops.shape(x)[:1]), -1, 1)) * self.table

    model = keras.Sequential([Widen()])
    assert model.predict(np.ones((2, 3)), verbose=0)[1, 2, 39] == 39
    assert model(keras.Input((3,))).shape == (None, 3, 40)


def test_a_copied_variable_is_independent():
    original = keras.Variable([1.0, 2.0], name="v")
    twin = copy.deepcopy(original)
    original.assign([0, 0])
    assert (twin.numpy().tolist(), twin.name) == ([1, 2], "v")


def test_shape_inference_leaves_variables_alone():
    mean = keras.metrics.Mean()
    assert keras.src.backend.compute_output_spec(mean, keras.KerasTensor((None, 2))).shape == ()
    assert mean.count.numpy() == 0


@pytest.mark.parametrize("name", ["core", "image", "linalg", "math", "nn", "numpy"])
def test_every_function_of_keras_ops_is_there(name):
    front = importlib.import_module(f"keras.src.ops.{name}")
    called = set(re.findall(rf"backend\.(?:ops\.)?{name}\.(\w+)\(", source := inspect.getsource(front)))
    called -= set(re.findall(rf'hasattr\(\s*backend\.ops\.{name},\s*"(\w+)"', source))  # Keras has a fallback
    assert len(called) >= 10
    assert [
        function for function in called if not hasattr(getattr(keras_stoker.src.ops, name), function)
    ] == []


def test_adapt_needs_no_tensorflow():
    run_python("""
        import sys
        class NoTensorFlow:
            def find_spec(self, name, *rest):
                if name == "tensorflow":
                    raise ImportError(name)
        sys.meta_path.insert(0, NoTensorFlow())
        import keras, numpy as np
        rows = np.random.default_rng(0).normal(3, 2, (64, 2))
        layer = keras.layers.Normalization()
        layer.adapt(rows if keras.__version__.startswith("3.13.") else [rows[:40], rows[40:]])
        np.testing.assert_allclose(layer(rows), (rows - rows.mean(0)) / rows.std(0), atol=1e-5)
        buckets = keras.layers.Discretization(num_bins=2)
        buckets.adapt(rows)
        assert buckets(np.array([-9.0, 9])).tolist() == [0, 1]
    """)
