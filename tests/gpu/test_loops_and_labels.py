"""What the GPU backend has code of its own for: the check of whole numbers, and steering a while_loop."""

import signal

import keras
import numpy as np
import pytest
import stand_in
from loop_support import W, check_ctrl_c, check_decoding, decay, unrolled

import stoker as sk
from stoker._core import parts
from stoker._keras.training import epochs


@pytest.mark.parametrize(
    ("given", "dtype", "good", "bad"),
    [
        ("float32", "int32", 2**24 - 1, 0.5),
        ("float64", "uint8", 255, np.nan),
        ("int64", "int32", 2**31 - 1, 2**31),
        ("uint32", "int8", 127, 2**32 - 1),
        ("uint64", "int32", 7, 2**64 - 1),
    ],
)
def test_a_number_that_does_not_fit_is_refused(device, given, dtype, good, bad):
    def cast(*values):
        return parts.exact_cast(sk.array(np.array(values, given), given), dtype, "id", "Correct it.").tolist()

    assert cast(0, good) == [0, good]
    with pytest.raises(sk.OutOfRangeError, match="in row 1 is"):
        cast(good, bad)


def test_the_gradient_of_a_while_loop(device):
    with sk.device("cpu"):
        wanted = sk.grad(lambda w: unrolled(w, 8))(sk.array(W)).numpy()
    np.testing.assert_allclose(sk.compile(sk.grad(decay))(sk.array(W)), wanted, rtol=1e-4)


def test_the_work_around_a_while_loop_is_replayed(monkeypatch):
    class Halved(keras.layers.Layer):
        def call(self, x):
            return keras.ops.while_loop(lambda x: x.max() > 1, lambda x: x / 2, x * 3) + 1

        def compute_output_shape(self, shape):
            return shape

    monkeypatch.setattr(epochs, "_SLICE_SECONDS", 1e9)
    model = keras.Sequential([keras.Input((1 << 14,)), Halved()])
    x = np.random.default_rng(0).uniform(0, np.arange(1, 10)[:, None], (9, 1 << 14)).astype("float32")
    with sk.device("cpu"):
        expected = model.predict(x, 1, verbose=0)
    before = stand_in.count("cuGraphLaunch")
    with pytest.warns(match="this step has control flow"):
        np.testing.assert_array_equal(model.predict(x, 1, verbose=0), expected)
    assert stand_in.count("cuGraphLaunch") >= before + 8


@pytest.mark.filterwarnings("ignore:this step has control flow")
@pytest.mark.parametrize("route", ["fit", "generator"])
def test_ctrl_c_ends_an_endless_loop_between_two_steps(route, monkeypatch):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs are deaf to it
    with sk.device("opencl:0"):
        check_ctrl_c(route, monkeypatch)


@pytest.mark.parametrize(("loop", "start"), [("while", 1), ("while", 6), ("scan", 2)])
def test_a_cache_that_is_updated_in_place(device, loop, start):
    check_decoding(loop, start)
