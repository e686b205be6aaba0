"""Work that is large enough for a library, or for our largest tiles."""

import numpy as np

import stoker as sk
from stoker._core import Program, Spec, parts

SAME = parts.Padding.SAME


def with_gradients(function):
    """The signs are exact in every precision."""

    def signed_sum(inputs):
        y = function(*inputs)
        return (y * (sk.arange(y.size) % 3 - 1).astype(y.dtype).reshape(y.shape)).sum()

    return lambda *inputs: (function(*inputs), *sk.grad(signed_sum)(list(inputs)))


def convolved(strides, dilations):
    convolve = with_gradients(lambda x, kernel: parts.conv(x, kernel, strides, dilations, SAME))
    return lambda x, kernel: convolve(x[1:], kernel)


def attended(**options):
    return with_gradients(lambda q, k, v: parts.attention(q, k, v, scale=0.5, **options))


def recurrent(cell, states, is_masked):
    def layer(x, weights, state):
        dropout = (sk.concatenate([state] * (weights.shape[1] // len(weights)), 1) > 0).astype(x.dtype)
        options = {"mask": x[..., 0] > -0.5, "dropout": dropout} if is_masked else {}
        return parts.recurrence(cell, x, weights / 16, [state, -state][:states], **options)[0]

    return with_gradients(layer)


PADDING = np.arange(333) < np.reshape([300, 0, 333], (3, 1, 1, 1))  # one row has no keys at all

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
# cuDNN takes these in 16 bits, and our tensor-core kernel in TF32.
PLAIN_ATTENTION = {
    "attention": (attended(), [(4, 270, 3, 72), (4, 333, 3, 72), (4, 333, 3, 56)]),
    "causal attention": (attended(is_causal=True), [(4, 350, 4, 40), (4, 333, 4, 40), (4, 333, 4, 40)]),
}
OWN_ATTENTION = {
    "attention with a mask and dropout": (
        attended(mask=PADDING, dropout=0.25, dropout_key=[5, 6]),
        [(3, 400, 4, 50), (3, 333, 4, 50), (3, 333, 4, 35)],
    ),
    "causal attention with the widest heads": (
        attended(is_causal=True),
        [(2, 250, 4, 127), (2, 290, 4, 127), (2, 290, 4, 128)],
    ),
}
RECURRENCES = {
    "wide LSTM": (recurrent(parts.Cell.LSTM, 2, False), [(4, 5, 1800), (450, 1800), (5, 450)]),
    "wide GRU with a mask and dropout": (
        recurrent(parts.Cell.GRU, 1, True),
        [(5, 3, 2060), (515, 1545), (3, 515)],
    ),
    "wide simple cell on one row": (
        recurrent(parts.Cell.SIMPLE, 1, False),
        [(3, 1, 777), (777, 777), (1, 777)],
    ),
}
WORK = LIBRARY_WORK | OWN_WORK | PLAIN_ATTENTION | OWN_ATTENTION | RECURRENCES

# Errors allowed, relative to a result's largest element. The 16-bit floats round their results.
PRECISIONS = {"float32": 3e-6, "tf32": 2e-3, "bfloat16": 2**-6, "float16": 2**-9}


def source_of(name, dtype="float32"):
    function, shapes = WORK[name]

    def listed(inputs):
        results = function(*inputs)
        return list(results) if isinstance(results, tuple) else [results]

    return Program(listed, [Spec(shape, dtype) for shape in shapes]).summarize().source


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
