"""Attention through cuDNN, and on tensor cores."""

import json
import re
import sysconfig
from pathlib import Path

import keras
import large_work
import numpy as np
import pytest
import stand_in
from large_work import source_of
from nvrtc import compile_with_real_nvrtc
from processes import run_python

import stoker as sk
from stoker._keras.training import epochs

NAMES = large_work.PLAIN_ATTENTION | large_work.OWN_ATTENTION
EVERYDAY = {
    ("causal attention", "bfloat16"),
    ("attention with a mask and dropout", "tf32"),
    ("causal attention with the widest heads", "float16"),
}


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        pytest.param(name, precision, marks=[] if (name, precision) in EVERYDAY else pytest.mark.slow)
        for name in NAMES
        for precision in large_work.PRECISIONS
    ],
)
def test_each_precision_takes_its_own_path(name, precision):
    sk.configure(tf32=precision == "tf32")
    source = source_of(name, "float32" if precision == "tf32" else precision)  # which brings on the trial
    before = stand_in.count("cudnnBackendExecute")
    large_work.check(name, precision)
    by_cudnn = name in large_work.PLAIN_ATTENTION and precision in ("bfloat16", "float16")
    assert stand_in.count("cudnnBackendExecute") - before == 3 * by_cudnn
    assert ("warp_mma(score" in source) == (precision != "float32" and not by_cudnn)


def test_a_batch_whose_scores_would_pass_the_memory_limit_goes_in_parts():
    source_of("causal attention", "float16")
    sk.memory.set_limit("48MiB")
    before = stand_in.count("cudnnBackendExecute")
    large_work.check("causal attention", "float16")
    assert stand_in.count("cudnnBackendExecute") - before == 1 + 2 * 2


@pytest.mark.slow
def test_a_mixed_precision_layer_trains_through_cudnn_inside_a_graph(monkeypatch):
    monkeypatch.setattr(epochs, "_SLICE_SECONDS", 1e9)
    x = np.random.default_rng(0).normal(size=(33, 512, 4))

    def loss(device):
        keras.utils.set_random_seed(0)
        tokens = keras.Input(x.shape[1:])
        layer = keras.layers.MultiHeadAttention(4, 64, dtype="mixed_bfloat16")
        model = keras.Model(tokens, layer(tokens, tokens, use_causal_mask=True))
        model.compile(keras.optimizers.SGD(0.5), "mse")
        with sk.device(device):
            return model.fit(x, x.cumsum(1) / np.arange(1, 513)[:, None], 1, verbose=0).history["loss"]

    source_of("causal attention", "bfloat16")
    before = stand_in.count("cudnnBackendExecute"), stand_in.count("cuGraphLaunch")
    np.testing.assert_allclose(loss("cuda:0"), loss("cpu"), rtol=1e-2)
    assert stand_in.count("cudnnBackendExecute") - before[0] == 33 * 3
    assert stand_in.count("cuGraphLaunch") - before[1] == 1


@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        pytest.param(
            name, number, marks=[] if (name, number) == ("causal attention", 90) else pytest.mark.slow
        )
        for name in NAMES
        for number in (80, 90, 120)
    ],
)
def test_the_tensor_core_kernels_spill_no_registers(name, architecture):
    sk.configure(tf32=True)
    options = ["--fmad=false", "--ftz=true", "--no-cache", "--ptxas-options=-v"]
    log, ptx = compile_with_real_nvrtc(source_of(name), [*options, f"--gpu-architecture=sm_{architecture}"])
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", log)) == {"0"}, log
    assert "mma.sync" in ptx


PLANS = """
import sys
sys.path.append(sys.argv[1])
from large_work import source_of
for name in sys.argv[3:]:
    print("_slab" in source_of(name, sys.argv[2]))
"""


def plans(*arguments, **environment):
    return stand_in.run_with(
        PLANS, str(Path(__file__).parent), *arguments, STOKER_DEVICE="cuda:0", **environment
    )


@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float16", marks=pytest.mark.slow)])
def test_the_real_cudnn_has_a_fused_kernel_for_each_graph(dtype, tmp_path):
    log = tmp_path / "graphs"
    assert plans(dtype, *large_work.PLAIN_ATTENTION, STAND_IN_GRAPH_LOG=str(log)).stdout == "False\nFalse\n"
    nvidia = stand_in.BUILD.parent / "nvidia/nvidia"
    nvrtc = Path(sysconfig.get_path("platlib"), "nvidia/cu13/lib")
    folders = nvidia / "cudnn/lib", nvidia / "cu13/lib", nvrtc, stand_in.BUILD / "no_driver"
    script = Path(__file__).with_name("real_cudnn.py")
    result = run_python(
        f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')",
        *map(str, (log, 80, 89, 90, 100, 120)),
        LD_LIBRARY_PATH=":".join(map(str, folders)),
    )
    for workspaces in json.loads(result.stdout):
        assert None not in workspaces
        # A gradient that stores its scores is the deterministic one. Stoker allows for tiles of 128.
        *_, forward, gradient = workspaces
        assert forward < 4096
        assert 2 * 4 * 4 * 350 * 333 <= gradient < 2 * 4 * 4 * 384 * 384 + 4096


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"STAND_IN_FAIL": "library arithmetic:0:0"}, "cuDNN's attention in bfloat16 failed its first trial"),
        pytest.param({"STAND_IN_CUDNN": "90500"}, "without cuDNN 9.10.2 or newer", marks=pytest.mark.slow),
    ],
)
def test_our_kernel_does_the_work_of_a_cudnn_that_is_wrong_or_old(fault, words):
    # A version of its own, so that no pass is remembered for it.
    result = plans("bfloat16", "causal attention", **{"STAND_IN_CUDNN": "92799"} | fault)
    assert result.stdout == "True\n"
    assert words in result.stderr
