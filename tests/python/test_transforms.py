"""Keras' functions of functions, with their gradients."""

import keras
import numpy as np
import pytest
from keras import ops

import stoker as sk
from stoker import _core

X = np.random.default_rng(0).normal(size=(5, 4)).astype("float32")

BODIES = {
    "elementwise": lambda x: ops.tanh(x) * X[0] + ops.sum(x),
    "products": lambda x: ops.outer(x, x) @ X.T,
    "indexing": lambda x: ops.take(x, ops.argsort(x)[:2]) + ops.pad(x[::-2], 1)[1:3],
    "scatter": lambda x: ops.scatter_update(x, ops.reshape(ops.argmax(x), (1, 1)), x[:1] * 3),
    "softmax and totals": lambda x: ops.cumsum(ops.softmax(x)) * ops.concatenate([x[2:], x[:2]]),
    "cond": lambda x: ops.cond(x[0] > 0, lambda: x * x, lambda: -x),
    "scan": lambda x: ops.scan(lambda c, v: (c * v + 1, c), x[0], x)[1],
    "convolution": lambda x: ops.max_pool(ops.conv(x.reshape(1, 4, 1), X[:2, None], padding="same"), 2),
    "attention": lambda x: ops.dot_product_attention(*[x.reshape(1, 2, 1, 2)] * 3),
    "nested": lambda x: ops.vectorized_map(lambda v: v * x, x),
    "host call": lambda x: ops.inv(x.reshape(2, 2) + 3 * ops.eye(2)),
    "constant": lambda x: ops.ones(3),
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_vectorized_map_equals_a_loop(body, run):
    def with_gradient(mapped):
        return lambda xs: (mapped(xs), sk.grad(lambda v: ops.sum(ops.sin(mapped(v))))(xs))

    found = run(with_gradient(lambda xs: ops.vectorized_map(body, xs)), X)
    expected = with_gradient(lambda xs: ops.stack([body(x) for x in xs]))(sk.array(X))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_vectorized_map_runs_a_loop_of_each_elements_own_length(run):
    def halvings(n):
        return ops.while_loop(lambda v, i: v > 1, lambda v, i: (v // 2, i + 1), (n, 0))[1]

    assert run(lambda n: ops.vectorized_map(halvings, n), [1, 64, 5]).tolist() == [0, 6, 2]


def test_custom_gradient(run):
    @ops.custom_gradient
    def scaled(x, factor, label):
        return x * factor, lambda upstream: (ops.sign(upstream) * x, None)

    def loss(both):
        return ops.sum(scaled(both[0] * 2, both[1], "unused") * np.float32([-3, 4]))

    of_x, of_factor = run(sk.grad(loss), np.float32([[1, 2], [5, 6]])).tolist()
    assert (of_x, of_factor) == ([-4, 8], [0, 0])


def test_custom_gradient_reaches_a_variable_that_is_passed_in():
    @ops.custom_gradient
    def reverse(w):
        return w * 1, lambda *args, upstream=None: -args[0]

    class Reversed(keras.Model):
        def build(self, shape):
            self.w = self.add_weight((), "ones")

        def call(self, x):
            return x * reverse(self.w)

    model = Reversed()
    model.compile(keras.optimizers.SGD(0.5), "mae")
    model.fit(np.ones((1, 1)), np.zeros((1, 1)), verbose=0)
    assert model.w.numpy() == 1.5


def test_too_few_custom_gradients_are_an_error():
    twice = ops.custom_gradient(lambda a, b: (a + b, lambda upstream: upstream))
    with pytest.raises(ValueError, match="2 tensor arguments, but 1 gradients"):
        sk.grad(lambda x: twice(x, x))(1.0)


def test_remat_computes_again_and_changes_no_gradient():
    def block(x):
        return ops.tanh(ops.tanh(x @ X.T) @ X)

    programs = [
        _core.Program(
            lambda xs, f=f: [sk.grad(lambda x: ops.sum(f(x) ** 2))(xs[0])], [_core.Spec(X.shape, X.dtype)]
        )
        for f in (block, keras.remat(block))
    ]
    np.testing.assert_array_equal(*(program([sk.array(X)])[0] for program in programs))
    plain, again = (program.describe().count("matmul") for program in programs)
    assert again > plain > 0


@pytest.mark.parametrize("count", [1, 2, 3, 6, 7])
def test_associative_scan_keeps_the_order_of_its_operands(count, run):
    matrices = np.random.default_rng(0).integers(-2, 3, (count, 2, 2))
    expected = [np.linalg.multi_dot([np.eye(2), *matrices[: i + 1]]) for i in range(count)]
    np.testing.assert_array_equal(run(lambda m: ops.associative_scan(ops.matmul, m), matrices), expected)


def test_a_gradient_outside_a_trace_may_branch_on_values():
    gradient = sk.grad(lambda x: x * x if x > 0 else -3 * x)
    assert (gradient(2.0).item(), gradient(-2.0).item()) == (4, -3)


def test_roll_by_a_computed_amount(run):
    assert run(ops.roll, [1, 2, 3, 4], -1).tolist() == [2, 3, 4, 1]


def test_a_slice_of_known_length_may_start_at_a_computed_place(run):
    def loss(x, i):
        return ops.sum(x[i : i + 2, ..., i : 1 + i] * np.float32([[3], [5]]))

    expected = np.zeros_like(X)
    expected[2:4, 2] = 3, 5
    np.testing.assert_array_equal(run(sk.grad(loss), X, 2), expected)


def test_an_elastic_transform_is_the_same_for_a_computed_sigma(run):
    def warp(sigma):
        return ops.image.elastic_transform(X[..., None], 2.0, sigma, seed=3)

    np.testing.assert_allclose(run(warp, 0.9), warp(0.9), atol=1e-5)
    assert abs(warp(0.9)[..., 0] - X).max() > 0.1
