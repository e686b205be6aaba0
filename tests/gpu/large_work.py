"""Products and convolutions that are large enough for a library, or for our largest tiles."""

import numpy as np

import stoker as sk
from stoker._core import parts

SAME = parts.Padding.SAME


def convolved(strides, dilations):
    def with_gradients(x, kernel):
        y = parts.conv(x[1:], kernel, strides, dilations, SAME)
        signs = (sk.arange(y.size) % 3 - 1).astype(y.dtype).reshape(y.shape)
        return y, *sk.grad(lambda a: (parts.conv(*a, strides, dilations, SAME) * signs).sum())(
            [x[1:], kernel]
        )

    return with_gradients


# name: (function, shapes of its inputs)
LIBRARY_WORK = {
    "product with a bias and a ReLU": (lambda a, b, c: sk.relu(a @ b + c), [(520, 512), (512, 530), (530,)]),
    "product from the left's transpose": (lambda a, b: sk.tanh(a.T[1:] @ b / 32), [(512, 521), (512, 530)]),
    "batch of products": (lambda a, b: a @ b.T, [(2, 300, 512), (530, 512)]),
    "convolution": (convolved(1, 1), [(4, 33, 31, 67), (3, 3, 67, 80)]),
    "dilated convolution in one dimension": (convolved(1, 2), [(5, 1000, 96), (3, 96, 128)]),
}
OWN_WORK = {
    "tile of 128 by 128": (lambda a, b, c: sk.relu(a @ b + c), [(128, 68, 68), (128, 68, 72), (72,)]),
    "tile of 128 by 64, transposed": (
        lambda a, b: a.swapaxes(1, 2) @ b.swapaxes(1, 2),
        [(128, 64, 68), (128, 40, 64)],
    ),
    "tile of 64 by 32, ragged": (lambda a, b: sk.tanh(a[1:] @ b / 8), [(65, 35, 67), (64, 67, 19)]),
    "product cut along its depth": (lambda a, b: a.T @ b + 1, [(16500, 40), (16500, 24)]),
    "strided convolution": (convolved(2, 1), [(9, 48, 44, 8), (3, 3, 8, 20)]),
}
WORK = LIBRARY_WORK | OWN_WORK

# Errors allowed, relative to a result's largest element. The 16-bit floats round their results.
PRECISIONS = {"float32": 3e-6, "tf32": 2e-3, "bfloat16": 2**-6, "float16": 2**-9}


def check(name, precision):
    """Against the CPU in float64. Returns the largest error."""
    function, shapes = WORK[name]
    sk.configure(tf32=precision == "tf32")
    dtype = "float32" if precision == "tf32" else precision
    inputs = [np.random.default_rng(i).uniform(-1, 1, shape).astype(dtype) for i, shape in enumerate(shapes)]
    found = sk.compile(function)(*inputs)
    with sk.device("cpu"):
        expected = sk.compile(function)(*(sk.array(x.astype("float64"), "float64") for x in inputs))
    pairs = zip(*(r if isinstance(r, tuple) else [r] for r in (found, expected)), strict=True)
    errors = [
        abs(ours.numpy().astype("float64") - exact.numpy()).max() / abs(exact.numpy()).max()
        for ours, exact in pairs
    ]
    assert np.max(errors) < PRECISIONS[precision], errors
    return max(errors)
