"""Fourier transforms, against NumPy in float64."""

import numpy as np
import pytest
from keras import ops

import stoker as sk
from stoker._arrays import host
from stoker._tools.selftest.case import Input, case
from stoker._tools.selftest.op_check import check_compiled, check_second_derivative

WIDE = Input((3, 5))


def signal(*shape):
    return np.random.default_rng(0).normal(size=(2, *shape)).astype("float32")


def error(found, expected):
    real, imaginary = (part.numpy().astype("float64") for part in found)
    return np.linalg.norm(real + 1j * imaginary - expected) / np.linalg.norm(expected)


def exact(transform, x):
    return transform(x[0].astype("float64") + 1j * x[1])


# One product, two to four stages, primes, and small factors before a large prime.
@pytest.mark.parametrize("length", [1, 2, 63, 64, 61 * 61, 4096, 44100, 1 << 18, 67, 10007, 6 * 67, 67 * 71])
def test_any_length_is_accurate(length, run):
    x = signal(2, length)
    assert error(run(lambda a, b: ops.fft((a, b)), *x), exact(np.fft.fft, x)) < 5e-7
    assert error(ops.fft(list(sk.array(x, "float64"))), exact(np.fft.fft, x)) < 2e-15


def test_two_axes_there_and_back():
    x = signal(2, 70, 96)
    assert error(ops.fft2(list(x)), exact(np.fft.fft2, x)) < 5e-7
    assert error(ops.ifft2(list(x)), exact(np.fft.ifft2, x)) < 5e-7


@pytest.mark.parametrize("length", [8, 66, 134, 512])
def test_the_first_and_last_frequencies_of_a_real_signal_are_real(length):
    x = signal(5, length)[0]
    found = ops.rfft(x)
    assert error(found, np.fft.rfft(x.astype("float64"))) < 5e-7
    assert not found[1].numpy()[:, [0, -1]].any()


def test_narrow_floats_are_transformed_as_float32_and_no_rows_stay_none():
    x = signal(3, 100).astype("float16")
    found = ops.fft(list(x))
    assert found[0].dtype == "float16"
    assert error(found, exact(np.fft.fft, x)) < 2**-11
    assert ops.rfft(np.zeros((0, 100), "float32"))[0].shape == (0, 51)


def test_it_is_batched_and_never_leaves_the_engine():
    x = signal(4, 3, 134)[0]
    host.calls.clear()
    assert error(ops.vectorized_map(ops.rfft, x), np.fft.rfft(x.astype("float64"))) < 5e-7
    assert not host.calls


def stacked(z):
    return np.stack([z.real, z.imag])


CASES = [
    case("rfft", lambda a: ops.stack(ops.rfft(a, 8)), lambda a: stacked(np.fft.rfft(a, 8)), WIDE),
    case("irfft", lambda a, b: ops.irfft((a, b), 7), lambda a, b: np.fft.irfft(a + 1j * b, 7), WIDE, WIDE),
    case("stft and back", lambda a: ops.istft(ops.stft(a, 8, 2, 8), 8, 2, 8), lambda a: a, Input((2, 32))),
    case("power", lambda a: ops.rfft(a)[0] ** 2, lambda a: np.fft.rfft(a).real ** 2, Input((2, 80), -1, 1)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_values_and_gradients(case):
    check_compiled(case, "float64")
    check_second_derivative(case)
