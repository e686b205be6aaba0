"""Products of bfloat16 and int8, with whatever instructions the processor has for them."""

import numpy as np
import pytest
from keras import ops

import stoker as sk

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 1, 1), (3, 70, 1), (33, 65, 47), (300, 2100, 290)]
)
def test_they_are_exact_on_whole_numbers_in_any_layout(dtype, rows, depth, columns, every_target):
    most = 128 if dtype == "int8" else 8
    a, b = RANDOM.integers(-most, most, (rows, depth)), RANDOM.integers(-most, most, (depth, columns))
    layouts = {
        "plain": (lambda x: x, lambda x: x),
        "transposed": (np.transpose, ops.transpose),
        "spaced": (lambda x: np.repeat(x, 2, 1), lambda x: x[:, ::2]),
    }
    for stored, read in layouts.values():
        product = sk.compile(lambda x, y, read=read: ops.matmul(read(x), read(y)) * 2)
        found = product(sk.array(stored(a), dtype), sk.array(stored(b), dtype))
        np.testing.assert_array_equal(found, sk.array(a @ b * 2, found.dtype))


def test_a_convolution_and_its_gradients(every_target):
    arrays = [sk.array(RANDOM.integers(-2, 3, shape)) for shape in ((3, 9, 8, 20), (3, 2, 20, 18))]
    gradients = sk.compile(sk.value_and_grad(lambda pair: ops.sum(ops.conv(*pair, (2, 1), "same")[..., ::2])))
    (_, narrow), (_, wide) = (
        gradients([x.astype(dtype) for x in arrays]) for dtype in ("bfloat16", "float32")
    )
    for found, expected in zip(narrow, wide, strict=True):
        np.testing.assert_array_equal(found, expected.astype("bfloat16"))
