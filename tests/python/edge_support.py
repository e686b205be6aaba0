"""Values and gradients at the edges, which the CPU's tests and the GPU backend's share."""

import itertools
import math

import keras
import numpy as np
from keras import ops
from scipy import special

import stoker as sk

inf, nan = math.inf, math.nan


def gradient(function, x):
    return sk.grad(lambda x: sk.sum(function(x)))(x)


def _zero_ids(x):
    return ops.zeros(x.shape, "int32")


def _through(function, shape):
    return lambda x: gradient(lambda w: function(x, w), ops.ones(shape, x.dtype))


def _pairs(x):
    return ops.reshape(x, (1, -1, 2))


# Each is the sum of the vector `x`.
LONG_SUMS = {
    "cumsum": lambda x: ops.cumsum(x)[-1],
    "cumsum of columns": lambda x: 2 * ops.cumsum(_pairs(x), 1)[0, -1],
    "gradient of cumsum": lambda x: gradient(lambda w: ops.cumsum(w) * x, x)[0],
    "sum of columns": lambda x: 128 * ops.sum(ops.reshape(x, (-1, 128)), 0),
    "dot": lambda x: ops.dot(x, ops.ones_like(x)),
    "batched product": lambda x: (
        2 * ops.einsum("bk,bk->b", ops.reshape(x, (2, -1)), ops.ones((2, x.size // 2), x.dtype))
    ),
    "segment_sum": lambda x: ops.segment_sum(x, _zero_ids(x), 1),
    "bincount": lambda x: ops.bincount(_zero_ids(x), x, 1),
    "embedding": _through(lambda x, w: ops.take(w, _zero_ids(x), 0) * x[:, None], (1, 8)),
    "convolution": _through(lambda x, w: ops.conv(x[None, :, None], w), (1, 1, 2)),
    "depthwise": _through(lambda x, w: 2 * ops.depthwise_conv(_pairs(x), w), (1, 2, 1)),
    "pool": lambda x: ops.average_pool(_pairs(x), x.size // 2) * x.size,
}


def check_long_sum(name, dtype, length):
    x = ops.full((length,), 0.1, dtype)
    found = np.asarray(sk.compile(LONG_SUMS[name])(x), "float64")
    np.testing.assert_allclose(found, float(x[0]) * length, rtol=2e-5)


def _norm(order):
    return lambda x: ops.norm(x, order)


# name: function, input, value, gradient of the value's sum
EDGES = {
    **{f"norm {p} of zero": (_norm(p), [0, 0], 0, [0, 0]) for p in (None, 1, 2, 3, 0.5, -1, -2, inf, -inf)},
    "norm 0.5 beside zero": (_norm(0.5), [0, 4], 4, [0, 1]),
    "huge norm": (ops.norm, [3e25, 4e25], 5e25, [0.6, 0.8]),
    "tiny norm": (ops.norm, [3e-25, 4e-25], 5e-25, [0.6, 0.8]),
    "high norm": (_norm(50), [300, -1], 300, [1, 0]),
    "empty norm": (_norm(inf), [], 0, []),
    "normalize": (ops.normalize, [0, 0], [0, 0], [1e7, 1e7]),
    "normalize 3": (lambda x: ops.normalize(x, order=3), [0, 0], [0, 0], [1e7, 1e7]),
    "huge normalize": (ops.normalize, [3e25, 4e25], [0.6, 0.8], None),
    "nextafter": (lambda x: ops.nextafter(x, 2.0), 1, 1 + 2**-23, 1),
    "std": (ops.std, [2, 2], 0, [0, 0]),
    "huge std": (ops.std, [1e25, 3e25], 1e25, [-0.5, 0.5]),
    "nanstd": (ops.nanstd, [2, nan, 2], 0, [0, 0, 0]),
    "cdist": (lambda x: ops.cdist(x, x), [[0, 0], [3, 4]], [[0, 5], [5, 0]], [[-1.2, -1.6], [1.2, 1.6]]),
    "sqrt": (ops.sqrt, [0, 4], [0, 2], [inf, 0.25]),
    "clipped sqrt": (lambda x: ops.maximum(ops.sqrt(x), 1), [0, 4], [1, 2], [0, 0.25]),
    "rsqrt": (ops.rsqrt, [0, 4, inf], [inf, 0.5, 0], [-inf, -0.0625, 0]),
    "hypot": (lambda x: ops.hypot(x, 0.0), [0, -1e30, inf], [0, 1e30, inf], [0, -1, 1]),
    "arctan2": (lambda x: ops.arctan2(x[0], x[1]), [[0, 0], [0, 1e-30]], [0, 0], [[0, 1e30], [0, 0]]),
    "arcsinh": (ops.arcsinh, 1e25, math.asinh(1e25), 1e-25),
    "arccosh": (ops.arccosh, 1e25, math.acosh(1e25), 1e-25),
    "fmod": (lambda x: ops.fmod(x, 2.0), [0, -3], [0, -1], [1, 1]),
    "heaviside": (lambda x: ops.heaviside(x, 0.5), [nan, 0], [nan, 0.5], None),
    "i0": (ops.i0, [0, 20], special.i0([0, 20]), special.i1([0, 20])),
    "huge i0": (ops.i0, 3e38, inf, None),
    "sinc": (ops.sinc, [0, 1e-4, 3e38], [1, 1, 0], [0, -1e-4 * math.pi**2 / 3, 0]),
    "round": (lambda x: ops.round(x, 2), 3e38, 3e38, 0),
    "ldexp": (lambda x: ops.ldexp(x, [300, -300, 200]), [0, inf, 2.0**-100], [0, inf, 2.0**100], None),
    "logaddexp": (lambda x: ops.logaddexp(x, -inf), [-inf, 1], [-inf, 1], [0.5, 1]),
    "slope of logaddexp": (lambda x: gradient(lambda x: ops.logaddexp(x, 1.0), x), 1, 0.5, 0.25),
    "empty logsumexp": (ops.logsumexp, [], -inf, []),
    "midpoint": (lambda x: ops.quantile(x, 0.5, method="midpoint"), [3e38, 3e38], 3e38, [0.5, 0.5]),
    "gelu": (ops.gelu, [-inf, -1e20, 1e20], [0, 0, 1e20], [0, 0, 1]),
    "exact gelu": (lambda x: ops.gelu(x, False), [-1e20, 1e20], [0, 1e20], [0, 1]),
    "silu": (ops.silu, -inf, 0, 0),
    "hard_silu": (ops.hard_silu, -inf, 0, 0),
    "softsign": (ops.softsign, [-inf, 0, inf], [-1, 0, 1], [0, 1, 0]),
    "sparse_plus": (ops.sparse_plus, 3e38, 3e38, 1),
    "squareplus": (ops.squareplus, [-1e4, 0, 1e30, -inf], [1e-4, 1, 1e30, 0], [1e-8, 0.5, 1, 0]),
    "sparsemax": (ops.sparsemax, [1e10, 1e10, -inf], [0.5, 0.5, 0], [0, 0, 0]),
    "adaptive pool": (
        lambda x: ops.adaptive_max_pool(x[None, :, None], 2)[0, :, 0],
        [1] * 3,
        [1, 1],
        [1, 1, 0],
    ),
    "no blur": (lambda x: ops.image.gaussian_blur(x, sigma=(0, 0)), [[[1], [5]]], [[[1], [5]]], [[[1], [1]]]),
    "singular det": (ops.det, [[1, 2], [2, 4]], 0, [[4, -2], [-2, 1]]),
    "pinv": (ops.pinv, np.eye(2), np.eye(2), -np.ones((2, 2))),
    "polar factor": (lambda x: ops.matmul(*ops.svd(x)[::2])[0, 1], np.eye(2), 0, [[0, 0.5], [-0.5, 0]]),
    "svd": (lambda x: ops.svd(x, compute_uv=False), [[[inf, 0]], [[3, 4]]], [[nan], [5]], None),
}


def check_edge(name, run):
    function, x, value, slope = EDGES[name]
    x = np.asarray(x, "float32")
    np.testing.assert_allclose(run(function, x).numpy(), value, rtol=1e-5, atol=1e-30)
    if slope is not None:
        found = run(lambda x: gradient(function, x), x).numpy()
        np.testing.assert_allclose(found, slope, rtol=1e-5, atol=1e-30)


def _ctc_by_enumeration(logits, label):
    scores = special.log_softmax(logits.astype("float64"), -1)
    frames = range(len(scores))
    paths = [
        path
        for path in itertools.product(range(3), repeat=len(scores))
        if [s for s, _ in itertools.groupby(path) if s] == label
    ]
    logs = np.array([scores[frames, list(path)].sum() for path in paths])
    total = special.logsumexp(logs)
    slope = np.exp(scores)
    for path, log in zip(paths, logs, strict=True):
        slope[frames, list(path)] -= np.exp(log - total)
    return -total, slope


def check_ctc(run):
    labels = [[], [1, 1], [2], [1, 2], [1], [2], [1], [], [1, 1], [2]]
    frames = np.int32([4, 3, 2, 2, 4, 4, 4, 0, 2, 4])
    logits = np.random.default_rng(0).normal(size=(10, 4, 3)).astype("float32")
    logits[2, 2:] = nan  # padding
    logits[4, :, 2] = logits[4, 0, 1] = logits[9, :, 2] = -inf
    logits[5, :, 2] = [-3e5, -4e5, -4e5, -4e5]
    logits[6] = [0, 16.5, -inf]
    padded = np.int32([label + [0] * (2 - len(label)) for label in labels])

    def loss(x):
        return ops.ctc_loss(padded, x, np.int32([len(label) for label in labels]), frames)

    values, slopes = (y.numpy() for y in run(lambda x: (loss(x), gradient(loss, x)), logits))
    for i in range(7):
        value, slope = _ctc_by_enumeration(logits[i, : frames[i]], labels[i])
        np.testing.assert_allclose(values[i], value, rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(slopes[i], np.pad(slope, [(0, 4 - frames[i]), (0, 0)]), atol=1e-5)
    assert values.min() == values[7] == 0
    np.testing.assert_allclose(values[8:], 1e5, rtol=1e-3)  # too few frames, and a masked class
    assert np.isfinite(slopes).all()


def check_gamma_gradient(run):
    """Each variate must move as its quantile does."""
    alpha = np.repeat(np.float32([0.05, 0.3, 1, 1.5, 4, 30, 1e3, 1e5]), 200)

    def draw(alpha):
        return keras.random.gamma(alpha.shape, alpha, seed=1)

    x, slopes = (y.numpy().astype("float64") for y in run(lambda a: (draw(a), gradient(draw, a)), alpha))
    a = alpha.astype("float64")
    step = 1e-5 * np.minimum(a, np.sqrt(a))
    after, before = (special.gammaincinv(a + side * step, special.gammainc(a, x)) for side in (1, -1))
    np.testing.assert_allclose(slopes, (after - before) / (2 * step), rtol=2e-4, atol=1e-30)
