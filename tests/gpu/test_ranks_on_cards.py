"""Two ranks with a card of the stand-in each."""

import numpy as np
import pytest
import rank_support
import stand_in
from parallel_support import assert_agree
from support import classifier, labelled_rows

import stoker as sk

FIT = """
    import ctypes
    if rank == 1 and {device!r}:
        sk.configure(device={device!r})
    models = [classifier("sgd") for _ in range(2)]
    for model in models:
        model.fit(*labelled_rows(), verbose=0)
    count = ctypes.CDLL("libcuda.so.1").stand_in_count
    give((models[0].get_weights(), sk.settings().device, count(b"ncclCommInitRank"), count(b"ncclAllReduce")))
"""


@pytest.mark.parametrize(
    ("second", "devices", "rings", "uses_nccl"),
    [
        ("", ["cuda:0", "cuda:1"], 1, True),
        ("cuda:0", ["cuda:0"] * 2, 1, False),
        ("cpu", ["cuda:0", "cpu"], 0, False),
    ],
    ids=["a card each", "one card for both", "a card and a CPU"],
)
def test_sums_go_through_nccl_where_they_can(second, devices, rings, uses_nccl, tmp_path):
    libraries = ":".join(str(stand_in.BUILD / name) for name in stand_in.LIBRARIES)
    result, given = rank_support.runner(tmp_path, LD_LIBRARY_PATH=libraries)(FIT.format(device=second))
    weights, used, started, sums = zip(*given, strict=True)
    assert (list(used), started) == (devices, (rings, rings))
    assert np.greater(sums, 0).tolist() == [uses_nccl] * 2
    assert ("needs a card of its own" in result.stderr) == (second == "cuda:0")
    assert "breach" not in result.stderr
    with sk.device("cpu"):
        expected = classifier("sgd")
        expected.fit(*labelled_rows(), verbose=0)
    for found in weights:
        assert_agree(found, expected.get_weights())
