"""Behind max pooling, the CPU takes a convolution's gradients from the nonzero elements alone."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from support import assert_same_weights

import stoker as sk
from stoker._core import Program, Spec

BOTH = {"sparse_input_gradient", "sparse_kernel_gradient"}


def pooled(size=2, strides=None, padding="valid"):
    return lambda y: ops.max_pool(ops.relu(y), size, strides, padding)


def over_all_places(y):
    return ops.max(y, tuple(range(1, y.ndim - 1)))


# The image, the kernel, the convolution's options, and what follows it.
CASES = {
    "plain": ((8, 13, 13, 32), (3, 3, 32, 64), {}, pooled()),
    "odd sizes": ((5, 11, 14, 19), (3, 2, 19, 37), {"padding": "same"}, pooled()),
    "several blocks": ((4, 25, 23, 45), (2, 3, 45, 131), {}, pooled()),
    "strided": ((12, 17, 18, 11), (3, 3, 11, 17), {"strides": (2, 3), "padding": "same"}, pooled()),
    "dilated": ((4, 12, 13, 33), (2, 3, 33, 16), {"dilation_rate": 2, "padding": "same"}, pooled()),
    "pointwise": ((9, 8, 8, 100), (1, 1, 100, 24), {}, pooled()),
    "as wide as the image": ((14, 40, 3, 12), (3, 3, 12, 20), {}, over_all_places),
    "overlapping pools": ((4, 14, 14, 16), (3, 3, 16, 32), {}, pooled(3, 2, "same")),
    "leaky": ((8, 10, 10, 16), (3, 3, 16, 32), {}, lambda y: ops.max_pool(ops.leaky_relu(y), 2)),
    "tanh": ((8, 10, 10, 16), (3, 3, 16, 32), {}, lambda y: ops.max_pool(ops.tanh(y / 16), 2)),
    "gelu": ((8, 10, 10, 16), (3, 3, 16, 32), {}, lambda y: ops.max_pool(ops.gelu(y / 64 + 1), 2)),
    "1D": ((7, 301, 21), (5, 21, 21), {"padding": "same"}, pooled(4)),
    "3D": ((4, 6, 5, 7, 17), (2, 2, 3, 17, 18), {"padding": "same"}, pooled()),
}


def gradients_of(options, finish):
    def loss(inputs):
        y = finish(ops.conv(*inputs, **options))
        return ops.sum(y * np.random.default_rng(1).normal(size=y.shape).astype("float32"))

    return sk.grad(loss)


def sparse_kernels_in(function, *shapes):
    plan = Program(function, [Spec(shape, "float32") for shape in shapes]).describe()
    return {name for name in BOTH if name in plan}


def eighths(*shapes):
    """Their convolution is exact, so both precisions pick the same maxima."""
    random = np.random.default_rng(0)
    return [random.integers(-8, 9, shape) / 8 for shape in shapes]


@pytest.mark.parametrize("name", CASES)
def test_they_equal_the_dense_gradients_in_float64(name, every_target):
    *shapes, options, finish = CASES[name]
    function, inputs = gradients_of(options, finish), eighths(*shapes)
    assert sparse_kernels_in(function, *shapes) == BOTH
    found, expected = (sk.compile(function)([sk.array(x, t) for x in inputs]) for t in ("float32", "float64"))
    for ours, exact in zip(found, expected, strict=True):
        assert np.any(exact.numpy())
        np.testing.assert_allclose(ours, exact, rtol=4e-6, atol=4e-6 * np.abs(exact.numpy()).mean())


def test_a_gradient_with_no_zeros_is_still_right(every_target):
    """Every place ties for the maximum."""
    function = gradients_of({}, over_all_places)
    inputs = [np.ones((4, 300, 48)), *eighths((2, 48, 64))]
    assert sparse_kernels_in(function, *(x.shape for x in inputs)) == BOTH
    found, expected = (sk.compile(function)([sk.array(x, t) for x in inputs]) for t in ("float32", "float64"))
    for ours, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, exact, rtol=2e-5, atol=2e-5 * np.abs(exact.numpy()).mean())


def test_nan_is_not_taken_for_zero(every_target):
    function = sk.grad(lambda inputs: ops.sum(ops.max_pool(ops.conv(*inputs), 2) * np.nan))
    shapes = (32, 6, 6, 16), (3, 3, 16, 16)
    assert sparse_kernels_in(function, *shapes) == BOTH
    to_image, to_kernel = sk.compile(function)([sk.array(x, "float32") for x in eighths(*shapes)])
    assert np.isnan(to_kernel.numpy()).all()
    assert np.isnan(to_image.numpy()[:, 2:4, 2:4]).all()


@pytest.mark.parametrize(
    "finish",
    [
        ops.relu,
        lambda y: ops.average_pool(y, 2),
        lambda y: ops.max_pool(y, 2, 1),
        lambda y: ops.max_pool(y - ops.mean(y, (0, 1, 2)), 2),
        lambda y: ops.max_pool(y, 2) + ops.average_pool(y, 2),
    ],
)
def test_a_dense_gradient_keeps_the_tiled_products(finish):
    assert sparse_kernels_in(gradients_of({}, finish), (8, 14, 14, 32), (3, 3, 32, 64)) == set()


def test_training_gives_the_same_bits_on_any_number_of_threads():
    x, y = eighths((96, 20, 20, 3), (96, 1))

    def trained(threads):
        sk.configure(threads=threads)
        keras.utils.set_random_seed(0)
        hidden = [layers.Conv2D(filters, 3, activation="relu") for filters in (24, 80)]
        last = [layers.MaxPooling2D(), layers.Flatten(), layers.Dense(1)]
        model = keras.Sequential([keras.Input(x.shape[1:]), *hidden, *last])
        model.compile("adam", "mse")
        model.fit(x, y, verbose=0)
        assert {step.operations for step in sk.inspect(model, x, y).steps} >= BOTH
        return model

    alone = trained(1)
    for threads in (2, 5):
        assert_same_weights(alone, trained(threads))
