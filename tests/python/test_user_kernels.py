import ctypes

import keras
import numpy as np
import pytest
from example_support import check_own_kernels

import stoker as sk

FLOATS, INTEGERS = ctypes.POINTER(ctypes.c_float), ctypes.POINTER(ctypes.c_int32)


def test_the_example_trains_as_array_code_does():
    check_own_kernels()


def test_several_outputs_and_arguments(run):
    @ctypes.CFUNCTYPE(None, FLOATS, FLOATS, INTEGERS, ctypes.c_int64, ctypes.c_int64)
    def largest(x, values, places, rows, columns):
        for i in range(rows):
            values[i], places[i] = max((x[i * columns + j], j) for j in range(columns))

    operation = sk.kernel(
        "largest",
        cpu=largest,
        outputs=lambda x: [(x.shape[:1], "float32"), (x.shape[:1], "int32")],
        arguments=lambda x: x.shape,
        gradient=lambda x, values, places, g, _: keras.ops.one_hot(places, x.shape[1]) * g[:, None],
    )
    x = np.float32([[1, 9], [7, 2], [3, 4]])
    assert [part.tolist() for part in run(lambda x: operation(x.T), x)] == [[7, 9], [1, 0]]
    assert run(sk.grad(lambda x: 3 * operation(x)[0].sum()), x).tolist() == [[0, 3], [3, 0], [0, 3]]


def test_what_is_missing_is_named():
    with pytest.raises(NotImplementedError, match="'only_cuda' has no form for the CPU"):
        sk.kernel("only_cuda", cuda="...")(sk.ones(2))
    nothing = sk.kernel("nothing", cpu=ctypes.CFUNCTYPE(None)(lambda: None))
    with pytest.raises(NotImplementedError, match="'nothing' has no gradient"):
        sk.grad(lambda x: nothing(x).sum())(np.ones(2))
    with pytest.raises(TypeError, match="ctypes function"):
        sk.kernel("python", cpu=print)
