"""cuBLASLt, cuDNN, tensor cores and our largest tiles, and the trials that come before their first use."""

import re

import keras
import large_work
import numpy as np
import pytest
import stand_in
from large_work import source_of
from nvrtc import compile_with_real_nvrtc
from parallel_support import data_parallel

import stoker as sk
from stoker._keras.training import epochs


def library_calls():
    return stand_in.count("cublasLtMatmul") + stand_in.count("cudnnConvolution")


@pytest.mark.parametrize("precision", ["float32", "tf32"])
@pytest.mark.parametrize("name", large_work.LIBRARY_WORK)
def test_large_work_goes_to_a_library(name, precision):
    before = library_calls()
    error = large_work.check(name, precision)
    assert library_calls() > before
    assert (error > 1e-5) == (precision == "tf32")


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_a_product_takes_its_operands_as_they_are_and_float32_its_epilogue_too(precision):
    name = "product with a bias and a ReLU"
    large_work.check(name, precision)
    before = {key: stand_in.count(key) for key in ("cublasLtMatmul", "fused ReLU", "kernels run")}
    large_work.check(name, precision)
    fused = int(precision == "float32")
    assert [stand_in.count(key) - count for key, count in before.items()] == [1, fused, 1 - fused]


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_16_bit_convolution_and_its_gradients_go_to_cudnn_as_they_are(precision):
    name = "convolution"
    source_of(name, precision)  # which brings on the trial
    before = stand_in.count("16-bit convolution")
    large_work.check(name, precision)
    assert stand_in.count("16-bit convolution") == before + 3


def test_replicas_sum_a_16_bit_kernels_gradient_before_it_is_rounded():
    """Each one's share is beyond float16, and the two cancel."""
    layer = keras.layers.Conv2D(512, 1, use_bias=False, kernel_initializer="zeros", dtype="mixed_float16")
    model = keras.Sequential([keras.Input((23, 23, 512)), layer])
    model.compile(keras.optimizers.SGD(1.0), lambda y, p: (y * p).sum((1, 2, 3)), auto_scale_loss=False)
    x = np.full((2, 23, 23, 512), 32, "float32")
    for name in ("cuda:1", "cuda:0"):
        with sk.device(name):
            source_of("convolution", "float16")  # which brings on the trials
    before = stand_in.count("cudnnConvolution")
    with data_parallel(["cuda:0", "cuda:1"]):
        model.train_on_batch(x, x * np.reshape([1, -0.875], (2, 1, 1, 1)))
    assert stand_in.count("cudnnConvolution") == before + 4
    np.testing.assert_array_equal(layer.kernel, -23 * 23 * 32 * 2)


@pytest.mark.parametrize("name", large_work.OWN_WORK)
def test_our_large_tiles(name, device):
    large_work.check(name, "float32")


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        *((name, "tf32") for name in large_work.OWN_WORK),
        *(("tile of 64 by 32, ragged", p) for p in ("bfloat16", "float16")),
    ],
)
def test_our_tensor_core_kernel(name, precision):
    assert large_work.check(name, precision) > 1e-5
    assert "warp_mma(sums" in source_of(name, "float32" if precision == "tf32" else precision)


@pytest.mark.parametrize("architecture", ["80", "90", "120"])
@pytest.mark.parametrize("tf32", [False, True])
def test_the_compiled_loop_has_wide_loads_no_division_and_no_spills(tf32, architecture):
    sk.configure(tf32=tf32)
    for name in ("tile of 128 by 128", "strided convolution"):
        options = [
            "--fmad=false",
            "--no-cache",
            "--ptxas-options=-v",
            f"--gpu-architecture=sm_{architecture}",
        ]
        log, ptx = compile_with_real_nvrtc(source_of(name), options)
        assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}
        assert not re.search(r"\b(div|rem)\.[su]", ptx)
        assert re.search(r"ld\.global(\.nc)?\.v4", ptx)
        assert ("mma.sync" if tf32 else "ld.shared.v4") in ptx


def test_cudnn_runs_inside_a_graph(monkeypatch):
    monkeypatch.setattr(epochs, "_SLICE_SECONDS", 1e9)
    x = np.random.default_rng(0).normal(size=(1, 23, 23, 512)).astype("float32")
    model = keras.Sequential(
        [keras.Input(x.shape[1:]), keras.layers.Conv2D(512, 1), keras.layers.Cropping2D(11)]
    )
    expected = model.predict(x, verbose=0)
    before = stand_in.count("cudnnConvolution"), stand_in.count("cuGraphLaunch")
    found = model.predict(x.repeat(33, 0), 1, verbose=0)
    assert (stand_in.count("cudnnConvolution") - before[0], stand_in.count("cuGraphLaunch") - before[1]) == (
        33,
        1,
    )
    np.testing.assert_array_equal(found, expected.repeat(33, 0))


ROUNDS = """
import keras, numpy as np, stoker as sk
x = np.full((512, 512), 1 + 2**-14, "float32")
model = keras.Sequential([keras.layers.Dense(512, use_bias=False, kernel_initializer="ones")])
results = model.predict(x, 512, verbose=0), (sk.array(x) @ sk.ones((512, 512))).numpy()
print(sk.settings().tf32, *(result.max() == 512 for result in results))
"""


@pytest.mark.parametrize(
    ("setting", "said"), [(None, "None True False"), ("0", "False False False"), ("1", "True True True")]
)
def test_only_keras_steps_use_tf32_unless_it_is_set(setting, said):
    assert stand_in.run_with(ROUNDS, STOKER_TF32=setting).stdout == said + "\n"


def test_the_tf32_setting_can_be_undone():
    product = sk.compile(lambda x: (x @ sk.ones((512, 512))).max())
    x = np.full((512, 512), 1 + 2**-14, "float32")
    sk.configure(tf32=True)
    assert product(x) == 512
    with pytest.raises(ValueError, match='Give True, False or "default"'):
        sk.configure(tf32="no")
    sk.configure(tf32="default")
    assert sk.settings().tf32 is None
    assert product(x) > 512


PLANS = """
import ctypes, stoker as sk
from stoker._core import Program, Spec, parts
def source(function, *shapes):
    return Program(lambda x: [function(*x)], [Spec(shape, "float32") for shape in shapes]).summarize().source
print("fma(" in source(lambda a: sk.relu(a @ a), (512, 512)))
convolve = lambda x, k: parts.conv(x, k, 1, 1, parts.Padding.VALID)
print("fma(" in source(convolve, (1, 23, 23, 512), (1, 1, 512, 512)))
count = ctypes.CDLL("libcuda.so.1").stand_in_count
print(count(b"cublasLtMatmul") + count(b"cudnnConvolution") > 0)
"""


def test_a_library_that_fails_its_trial_is_not_used_and_a_pass_is_remembered(tmp_path):
    def run(fault=None):
        result = stand_in.run_with(
            PLANS, STOKER_DEVICE="cuda:0", STOKER_CACHE_DIR=str(tmp_path), STAND_IN_FAIL=fault
        )
        return result.stdout.split(), re.findall(
            r"(cu\w+)'s \w+ in float32 failed its first trial", result.stderr
        )

    assert run("library arithmetic:0:0") == (["True", "True", "True"], ["cuBLASLt", "cuDNN"])
    assert run() == (["False", "False", "True"], [])
    assert run() == (["False", "False", "False"], [])


def test_a_nan_outlives_a_library_whose_relu_would_lose_it(tmp_path):
    code = """
    import numpy as np, stoker as sk
    x = np.ones((512, 512), "float32")
    x[3, 4] = np.nan
    print(np.isnan(sk.compile(lambda a, b: sk.relu(a @ b))(x, np.ones_like(x)).numpy()).sum())
    """
    result = stand_in.run_with(
        code, STOKER_DEVICE="cuda:0", STOKER_CACHE_DIR=str(tmp_path), STAND_IN_FAIL="lost NaN:0:0"
    )
    assert (result.stdout, result.stderr) == ("512\n", "")
