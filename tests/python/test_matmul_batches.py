import _thread
import signal

import numpy as np
import pytest
from tiled_support import check_stacks_beyond_the_limit, products

import stoker as sk
from stoker._arrays import progress

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _default_limit():
    yield
    sk.configure(memory_limit="default")


def test_maps_that_are_eight_times_the_limit(tmp_path):
    check_stacks_beyond_the_limit(tmp_path, ["cpu"], (403, 331, 397), 512 << 10)


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "sizes", [(3, 70, 45, 91), (2000, 3, 4, 2), (1, 1, 9000, 1), (2, 5, 0, 3), (0, 2, 2, 2)]
)
def test_any_layout_and_shape(axis, order, sizes):
    pairs, rows, depth, columns = sizes
    a, b = (
        np.asarray(np.moveaxis(RANDOM.integers(-3, 4, (pairs, *shape)), 0, axis), "float32", order)
        for shape in ((rows, depth), (depth, columns))
    )
    sk.memory.set_limit(sk.memory.stats().in_use + 20_000)
    np.testing.assert_array_equal(
        sk.matmul_batches(a, b, axis=axis, verbose=False), products(a, b, axis), strict=True
    )


@pytest.mark.parametrize(
    "dtypes",
    [
        ("float64", "float64"),
        ("int8", "float32"),
        ("int64", "int32"),
        (">f4", "float16"),
        ("complex64", "float32"),
        ("int32", "float32"),
    ],
)
def test_dtypes_are_numpys(dtypes):
    a, b = ((RANDOM.normal(size=(2, 9, 9)) * 9).astype(dtype)[:, ::-1] for dtype in dtypes)
    found = sk.matmul_batches(a, b, verbose=False)
    assert found.dtype == (a @ b).dtype
    np.testing.assert_allclose(found, a @ b, atol=1e-11 if found.dtype == "float64" else 1e-3)


def test_an_infinity_stays_in_its_own_row():
    a, b = np.ones((2, 2, 37, 41), "float32")
    a[0, 36, 40] = np.inf
    sk.memory.set_limit(sk.memory.stats().in_use + 4000)
    np.testing.assert_array_equal(sk.matmul_batches(a, b.swapaxes(1, 2), verbose=False), a @ b.swapaxes(1, 2))


def test_a_result_too_large_for_memory_is_refused_at_once():
    stack = np.broadcast_to(np.float32(1), (100_000, 100_000, 1000))
    with pytest.raises(
        MemoryError, match=r"\(100000, 100000, 1000\), takes 36\.4 TiB, and .* is free.*open_memmap"
    ):
        sk.matmul_batches(stack, stack, axis=-1)


def test_bad_arguments(tmp_path):
    a = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "float32", (2, 4, 4))
    for arguments, error, words in [
        ({"b": a[0]}, ValueError, "three axes"),
        ({"b": a[:1]}, ValueError, r"2 matrices of \(4, 4\) and 1 of"),
        ({"b": a.astype(str)}, TypeError, "needs numbers"),
        ({"axis": 3}, ValueError, "out of bounds"),
        ({"out": np.zeros((2, 4, 5))}, ValueError, "but out has"),
        ({"out": np.zeros(a.shape, int)}, TypeError, "cannot hold"),
        ({"out": np.broadcast_to(0.0, a.shape)}, ValueError, "read-only"),
        ({"out": a}, ValueError, "overlaps an input"),
        ({"out": np.load(tmp_path / "a.npy", "r+")}, ValueError, "overlaps an input"),
        ({"devices": ["cpu", "cpu:0"]}, ValueError, "named twice"),
        ({"devices": []}, ValueError, "is empty"),
    ]:
        with pytest.raises(error, match=words):
            sk.matmul_batches(**{"a": a, "b": a, **arguments})


def test_it_shows_progress_and_stops_on_ctrl_c(monkeypatch, capsys):
    update = progress.Progress.update

    def interrupting(self, share):
        update(self, share)
        if share > 0:
            _thread.interrupt_main(signal.SIGINT)

    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    monkeypatch.setattr(progress.Progress, "update", interrupting)
    # Hours of work.
    a = np.broadcast_to(np.float32(1), (1, 1000, 1_000_000_000))
    in_use = sk.memory.stats().in_use
    with pytest.raises(KeyboardInterrupt):
        sk.matmul_batches(a, a.swapaxes(1, 2))
    assert "left" in capsys.readouterr().out
    assert sk.memory.stats().in_use <= in_use
    sk.matmul_batches(a[..., :2], a[:, :2, :2])
    assert "100%" in capsys.readouterr().out
