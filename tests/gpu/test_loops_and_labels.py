"""What the GPU backend has code of its own for: the check of whole numbers, and steering a while_loop."""

import signal

import numpy as np
import pytest
from loop_support import W, check_ctrl_c, check_decoding, decay, unrolled

import stoker as sk
from stoker._core import parts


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


@pytest.mark.filterwarnings("ignore:this step has control flow")
@pytest.mark.parametrize("route", ["fit", "generator"])
def test_ctrl_c_ends_an_endless_loop_between_two_steps(route, monkeypatch):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs are deaf to it
    with sk.device("opencl:0"):
        check_ctrl_c(route, monkeypatch)


@pytest.mark.parametrize(("loop", "start"), [("while", 1), ("while", 6), ("scan", 2)])
def test_a_cache_that_is_updated_in_place(device, loop, start):
    check_decoding(loop, start)
