"""Element programs that reduce and pad, and the launches and bytes that they spare a step."""

import numpy as np
import pytest
from keras import ops

import stoker as sk
from stoker._core import Program, Spec, parts
from stoker._tools.bench.workloads import WORKLOADS

RANDOM = np.random.default_rng(0)


def summary_of(function, *shapes):
    return Program(lambda x: list(function(*x)), [Spec(shape, "float32") for shape in shapes]).summarize()


def standardised(x, axis):
    deviations = x - x.mean(axis, keepdims=True)
    return deviations / (deviations * deviations).mean(axis, keepdims=True) ** 0.5


def around_lines(x):
    """A line's values are stored, computed with, and spread over it again, in several dtypes."""
    top = x.max(1, keepdims=True)
    return (
        standardised(x, 1),
        top,
        (x == top).astype("int8"),
        (top * 2 > 1) & (x > 0),
        x - x.sum(1, keepdims=True),
    )


# A thread to a line, a ragged group, the widest group, and the same down columns.
@pytest.mark.parametrize("shape", [(300, 10), (9, 77), (2, 4096), (3, 100, 37), (2, 500, 3)], ids=str)
def test_a_line_goes_through_its_reductions_in_one_kernel(shape, device):
    assert summary_of(around_lines, shape).source.count("KERNEL kernel_") == 1
    x = RANDOM.normal(size=shape).astype("float32")
    for found, expected in zip(sk.compile(around_lines)(x), around_lines(x.astype("float64")), strict=True):
        np.testing.assert_allclose(found.numpy().astype("float64"), expected, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("shape", [(5, 700), (2, 90, 40), (1, 1024, 32)], ids=str)
def test_joining_changes_no_rounding(shape):
    x = sk.array(RANDOM.normal(size=shape), "float32")
    np.testing.assert_array_equal(sk.compile(standardised)(x, 1), standardised(x, 1))


def test_a_result_that_is_read_across_lines_waits_for_all_of_them(device):
    def crossed(x):
        y = x - x.max(1, keepdims=True)
        return x - x.sum(1), y + y.T, y[::-1] * 2, x.min(1) + sk.arange(40.0)

    x = RANDOM.integers(-9, 9, (40, 40)).astype("float32")
    with sk.device("cpu"):
        expected = [y.numpy() for y in sk.compile(crossed)(x)]
    np.testing.assert_equal([y.numpy() for y in sk.compile(crossed)(x)], expected)


def test_a_long_variance_reads_its_input_once_and_loses_nothing_to_a_large_mean(device):
    def moments(x):
        return ops.moments(x, [0, 1])

    x = RANDOM.normal(size=(35, 44, 19)).astype("float32")
    x[..., 1] += 1e5
    x[..., 2] = 0.7
    x[:20, :, 3] += 50
    x[5, 5, 4] = np.inf
    assert sum(kernel.bytes for kernel in summary_of(moments, x.shape).kernels) < 1.1 * x.nbytes
    mean, variance = sk.compile(moments)(x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(mean, x.mean((0, 1), "float64"), rtol=1e-6, atol=1e-7)
        # The rounding of a mean of 1e5 adds its square, as it does in two passes.
        exact = np.square(x - mean.numpy().astype("float64")).mean((0, 1))
    np.testing.assert_allclose(variance, exact, rtol=2e-6, atol=1e-14)


def test_padding_is_written_around_whatever_computes_the_inside(device):
    def padded(x, w):
        y = sk.relu(x)
        halved = lambda x: (parts.conv(x, w[None, None], 3, 1, parts.Padding.VALID) * 2).sum()  # noqa: E731
        return (
            sk.pad(y, [(0, 0), (1, 2), (2, 0), (0, 0)], 7),
            y * y.sum(),
            sk.pad(x @ w, [(1, 0), (0, 0), (0, 0), (3, 2)], -1),
            sk.pad(x - x.max(3, keepdims=True), [(0, 0), (0, 1), (0, 0), (4, 4)]),
            sk.pad(x.astype("float16"), [(1, 1)] * 4, 0.5),
            sk.grad(halved)(x),
        )

    x, w = (RANDOM.integers(-3, 4, shape).astype("float32") for shape in [(3, 8, 10, 20), (20, 8)])
    assert "pad" not in [kernel.operations for kernel in summary_of(padded, x.shape, w.shape).kernels]
    with sk.device("cpu"):
        expected = [y.numpy() for y in sk.compile(padded)(x, w)]
    np.testing.assert_equal([y.numpy() for y in sk.compile(padded)(x, w)], expected)


@pytest.mark.parametrize(
    ("shape", "size", "strides", "padding"),
    [
        ((3, 12, 20), 2, 2, "valid"),
        ((2, 6, 9, 5), 3, 3, "valid"),
        ((2, 7, 5, 4), 2, 2, "valid"),
        ((2, 7, 6, 4), 3, 2, "same"),
        ((1, 4, 4, 4, 3), 2, 2, "valid"),
    ],
    ids=str,
)
def test_a_max_pool_notes_its_winners_as_it_finds_them(shape, size, strides, padding, device):
    def pooled(x):
        def pool(x):
            return ops.max_pool(x, size, strides, padding)

        def weighed(y):
            return (y * (sk.arange(y.size) + 1).reshape(y.shape)).sum()

        # After a ReLU, with none, and under a mask that is not its input's.
        losses = [
            lambda x: weighed(pool(sk.relu(x))),
            lambda x: weighed(pool(x)),
            lambda x: weighed(pool(sk.where(x[::-1, ::-1] > 0, x, 0))),
        ]
        return pool(x), pool(sk.relu(x)), *(sk.grad(loss)(x) for loss in losses)

    x = RANDOM.integers(-3, 2, shape).astype("float32")  # with many ties
    x.flat[::17], x.flat[5::23], x.flat[3::29] = np.nan, -np.inf, np.inf
    assert not [k for k in summary_of(pooled, shape).kernels if "fold" in k.operations]
    with sk.device("cpu"):
        expected = [y.numpy() for y in sk.compile(pooled)(x)]
    np.testing.assert_equal([y.numpy() for y in sk.compile(pooled)(x)], expected)


# The last column is what each step moved in Stoker 0.1.0.
@pytest.mark.parametrize(
    ("name", "launches", "megabytes"),
    [
        ("transformer", 45, 173),
        ("residual", 60, 289),
        ("gpt", 100, 1285),
        ("unet", 155, 597),
        ("mixer", 66, 581),
        ("conv1d", 14, 43.5),
    ],
)
def test_a_workloads_launches_and_bytes(name, launches, megabytes):
    workload = WORKLOADS[name]()
    with sk.device("opencl:0"):  # which has no library, so every launch is ours
        step = sk.inspect(workload.model, workload.x, workload.y, batch_size=workload.batch_size)
    assert 0 < step.source.count("KERNEL kernel_") <= launches
    assert 0 < sum(kernel.bytes for kernel in step.steps) <= 0.7 * megabytes * 1e6
