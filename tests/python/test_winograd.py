"""3x3 convolutions with many channels, against the same in float64."""

import numpy as np
import pytest
from keras import ops

import stoker as sk

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("convolve", [ops.conv, ops.conv_transpose])
@pytest.mark.parametrize(
    ("shape", "filters", "padding"),
    [((4, 16, 16, 32), 32, "same"), ((5, 13, 22, 35), 41, "valid"), ((1, 63, 7, 32), 272, "same")],
)
def test_values_and_both_gradients(convolve, shape, filters, padding, every_target):
    x = RANDOM.normal(size=shape).astype("float32")
    kernel = RANDOM.normal(size=(3, 3, shape[-1], filters)).astype("float32")
    kernel = kernel if convolve is ops.conv else kernel.swapaxes(2, 3)

    def results(arrays):
        with sk.GradientTape() as tape:
            tape.watch(arrays)
            y = convolve(*arrays, padding=padding) + 1
        return [y, *tape.gradient(y, arrays, ops.sin(ops.arange(y.size, dtype="float32")).reshape(y.shape))]

    arrays = [sk.array(x), sk.array(kernel)]
    program = sk._core.Program(lambda given: results(list(given)), sk._core.specs_of(arrays))
    assert program.describe().count("winograd_conv") == 2
    assert "winograd_kernel_gradient" in program.describe()
    for found, exact in zip(program(arrays), results([a.astype("float64") for a in arrays]), strict=True):
        np.testing.assert_allclose(found, exact, rtol=0, atol=4e-6 * float(abs(exact).max()))


def test_a_pixel_reaches_only_its_own_windows():
    x = np.zeros((8, 16, 16, 32), "float32")
    x[0, 5, 8], x[1, 6, 3] = RANDOM.normal(size=32), np.nan
    y = np.asarray(ops.conv(x, RANDOM.normal(size=(3, 3, 32, 32)).astype("float32"), padding="same"))
    y[0, 4:7, 7:10] = y[1, 5:8, 2:5] = 0
    assert not y.any()


@pytest.mark.parametrize("convolve", [ops.conv, ops.conv_transpose])
def test_an_infinite_pixel_gives_what_the_plain_sum_does(convolve):
    x = RANDOM.normal(size=(8, 15, 17, 32)).astype("float32")
    x[0, 0, 0, 3], x[1, 14, 16, 0], x[2, 6, 6, 1], x[2, 7, 7, 9] = np.inf, -np.inf, np.inf, np.inf
    kernel = RANDOM.normal(size=(3, 3, 32, 32)).astype("float32")
    found, exact = (convolve(x.astype(t), kernel.astype(t), padding="same") for t in ("float32", "float64"))
    assert np.isinf(exact).any()
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-3)
