"""The methods of tensors and variables, and NumPy's functions on them."""

import copy

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest

import stoker as sk

X = np.random.default_rng(0).normal(size=(3, 4)).astype("float32")
SOME = np.array([True, False, True, True])

METHODS = {
    "argmax": lambda x: (x.argmax(), x.argmin(1), x.argmax(axis=0, keepdims=True)),
    "sort": lambda x: (x.sort(), x.argsort(0), x.sort(descending=True), x.round().argsort(descending=True)),
    "spread": lambda x: (
        x.std(),
        x.var(1, ddof=1),
        x.std(axis=0, keepdims=True),
        x.ptp(1),
        x.var(where=SOME),
    ),
    "reduce": lambda x: (x.prod(1), x.sum(where=SOME), x.mean(1, where=SOME)),
    "running": lambda x: (x.cumsum(), x.cumprod(1), x.cumsum(0, dtype="int32")),
    "bounds": lambda x: (x.clip(-0.5, 0.5), x.clip(max=0), x.round(1), *divmod(x, 0.3), *divmod(2, x)),
    "products": lambda x: (x.dot(x.mT), x.trace(), x.diagonal(1)),
    "shapes": lambda x: (x.ravel(), x.ravel("F"), x.swapaxes(0, 1), x.copy(), copy.deepcopy(x)),
    "picks": lambda x: (x.take(np.array([5, 1])), x.take(np.array([9]), 1, mode="wrap"), x.repeat(2, 0)),
    "repeats": lambda x: (x.repeat(np.array([1, 0, 2]), 0),),
    "parts": lambda x: (x.real, x.imag, x.conj()),
    "set": lambda x: (
        x.at[1].set(7),
        x.at[:, ::2].set(x[:, 1::2]),
        x.at[0, -1].get(),
        x.at[..., None].max(0.1),
    ),
    "add": lambda x: (x.at[np.array([0, 0]), 1].add(x[1, :2]), x.at[1:].subtract(2), x.at[0].divide(4)),
}


@pytest.mark.parametrize("name", METHODS)
def test_methods_give_jaxs_values_and_gradients(name, run):
    def total(x):
        return sum((y * y).sum() for y in METHODS[name](x) if y.dtype == "float32")

    for found, expected in zip(run(METHODS[name], sk.array(X)), METHODS[name](jnp.array(X)), strict=True):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(found, expected, atol=1e-5)
    if name not in ("argmax", "bounds"):
        np.testing.assert_allclose(run(sk.grad(total), X), jax.grad(total)(X), atol=1e-4)


NUMPY_CALLS = [
    *(
        lambda x, f=f: f(x)
        for f in (np.mean, np.sum, np.max, np.min, np.prod, np.std, np.var, np.any, np.all)
    ),
    *(lambda x, f=f: f(x, axis=1, keepdims=True) for f in (np.mean, np.amax, np.argmax, np.argmin, np.any)),
    *(lambda x, f=f: f(x, 0) for f in (np.sum, np.cumsum, np.cumprod, np.argsort, np.round)),
    lambda x: np.std(x, 0, ddof=1),
    lambda x: np.mean(x, (0, 1), "float64"),
    lambda x: np.sum(x, 1, initial=2),
    lambda x: np.max(x, 1, initial=-0.5, where=SOME),
    lambda x: np.clip(x, 0, None),
    lambda x: np.take(x, [1, 2], axis=1),
    lambda x: np.repeat(x, 2),
]


@pytest.mark.parametrize("call", NUMPY_CALLS)
def test_numpys_functions_take_tensors_and_variables(call):
    expected = call(X)
    for given in (sk.array(X), keras.Variable(X)):
        assert type(call(given)) is type(expected)
        np.testing.assert_array_equal(call(given), expected)
    np.testing.assert_allclose(sk.compile(call)(X), expected, rtol=1e-5)


def test_numpys_reductions_keep_a_gradient_and_fill_out(run):
    np.testing.assert_allclose(run(sk.grad(lambda x: np.mean(x * x)), X), X / 6, rtol=1e-6)
    out = np.empty(4, "float32")
    assert np.sum(sk.array(X), 0, out=out) is out
    np.testing.assert_array_equal(out, X.sum(0))


@pytest.mark.parametrize("make", [sk.array, keras.Variable])
def test_the_small_protocols(make):
    x = make(X)
    assert (x.nbytes, x.itemsize, x.size, x.T.shape) == (48, 4, 12, (4, 3))
    assert (X[1, 2] in x, 9 in x, int(x.argmax()), complex(x[0, 0])) == (True, False, X.argmax(), X[0, 0])
    assert x.block_until_ready().tolist() == copy.copy(x).tolist() == X.tolist()
    assert [a.tolist() for a in (x > 1).nonzero()] == [a.tolist() for a in (X > 1).nonzero()]
    assert x.sum(0, True).shape == (1, 4)


def test_a_copy_leaves_shared_memory_and_assignment_names_the_remedy():
    source = np.ones(3, "float32")
    copied = sk.from_dlpack(source).copy()
    source[0] = 5
    assert copied.tolist() == [1, 1, 1]
    with pytest.raises(TypeError, match=r"x\.at\[key\]\.set"):
        copied[0] = 1


def test_returned_objects_print_what_they_hold():
    now = sk.settings()
    assert f"device={now.device!r}, threads={now.threads}," in str(now)
    assert f"simd={now.simd!r}, memory_limit={now.memory_limit!r}, tf32={now.tf32})" in str(now)
    assert repr(sk.Stream().record()) == "<Event, done>"
