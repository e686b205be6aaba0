"""The user's kernels, and other libraries' memory and streams."""

import contextlib
import ctypes
import gc
import types

import keras
import numpy as np
import pytest
import stand_in
from example_support import check_own_kernels
from support import classifier, labelled_rows

import stoker as sk
from stoker._keras.training import epochs


def test_kernels_run_inside_the_step_and_its_graph(device, monkeypatch):
    monkeypatch.setattr(epochs, "_SLICE_SECONDS", 1e9)
    graphs = stand_in.count("cuGraphLaunch")
    model = check_own_kernels()
    # Each model has one group of 32 steps. The last 7 are replayed too, where a step is more than one launch.
    assert stand_in.count("cuGraphLaunch") - graphs == (2 + 7 if device == "cuda:0" else 0)
    source = sk.inspect(model).source
    assert "KERNEL kernel_0" in source
    assert "void sign_step(" in source


def test_a_kernel_may_use_shared_memory(device):
    body = "tile[t] = x[b * 256 + t]; WAIT; y[b * 256 + t] = tile[255 - t]; }"
    reverse = sk.kernel(
        "reverse",
        cuda='extern "C" __global__ void __launch_bounds__(256) reverse(const int* x, int* y, long long n) {'
        "__shared__ int tile[256]; int t = threadIdx.x, b = blockIdx.x;"
        + body.replace("WAIT", "__syncthreads()"),
        opencl="__kernel void reverse(__global const int* x, __global int* y, long n) {"
        "__local int tile[256]; int t = get_local_id(0), b = get_group_id(0);"
        + body.replace("WAIT", "barrier(CLK_LOCAL_MEM_FENCE)"),
    )
    x = np.arange(768, dtype="int32").reshape(3, 256)
    np.testing.assert_array_equal(sk.compile(lambda x: reverse(x[1:] + 1) * 2)(x), 2 * x[1:, ::-1] + 2)


def test_a_compile_error_shows_the_users_line(device):
    body = "{\n  int fine = 1;\n  y[0] = undeclared;\n}"
    broken = sk.kernel(
        "broken",
        cuda="__global__ void broken(float* x, float* y, long long n) " + body,
        opencl="__kernel void broken(__global float* x, __global float* y, long n) " + body,
    )
    with pytest.raises(ValueError, match=r"'broken' does not compile at line 3:\n  y\[0\] = undeclared;"):
        broken(sk.ones(2))
    with pytest.raises(NotImplementedError, match=f"no source for {device}"):
        sk.kernel("other", **{"opencl" if device == "cuda:0" else "cuda": "..."})(sk.ones(2))


@contextlib.contextmanager
def other_library():
    """Queues copies on a stream of its own in the primary context. The stand-in runs none until it must."""
    driver, context, stream = stand_in.driver, ctypes.c_void_p(), ctypes.c_void_p()

    def call(name, *arguments):
        assert driver.cuCtxPushCurrent_v2(context) == 0
        assert getattr(driver, name)(*arguments) == 0
        assert driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p())) == 0

    def copy(to, source, count):
        call(
            "cuMemcpyDtoDAsync_v2",
            ctypes.c_uint64(to),
            ctypes.c_uint64(source),
            ctypes.c_size_t(count),
            stream,
        )

    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    call("cuStreamCreate", ctypes.byref(stream), 1)
    yield copy
    call("cuStreamSynchronize", stream)
    call("cuStreamDestroy_v2", stream)


def address(x):
    return x.__cuda_array_interface__["data"][0]


def test_another_librarys_write_to_a_weight_comes_before_the_next_step():
    x, y = labelled_rows(32)
    model, expected = classifier("sgd"), classifier("sgd")
    for each in (model, expected):
        each.train_on_batch(x, y)
    zeros, kernel = sk.zeros((6, 16)) + 0.25, model.weights[0]
    place = address(kernel)
    with other_library() as copy:
        copy(place, address(zeros), 6 * 16 * 4)
        expected.weights[0].assign(zeros)
        assert model.train_on_batch(x, y) == expected.train_on_batch(x, y)
    assert address(kernel) == place
    np.testing.assert_array_equal(kernel, expected.weights[0])
    with sk.device("cpu"), pytest.raises(ValueError, match="another library holds its memory"):
        model.train_on_batch(x, y)


def test_borrowing_waits_for_the_producer_and_a_loan_outlives_its_reader():
    target, source = sk.zeros(64) + 0, sk.arange(64.0) * 2
    with other_library() as copy:
        interface = {**target.__cuda_array_interface__}
        copy(interface["data"][0], address(source), 256)
        del source
        gc.collect()
        assert (sk.ones(64) * 7).sum().item() == 448  # takes the block that has just been freed
        borrowed = sk.from_dlpack(types.SimpleNamespace(__cuda_array_interface__=interface))
        assert borrowed.tolist() == list(range(0, 128, 2))


def test_memory_that_the_card_cannot_read_is_refused():
    with sk.device("cuda:1"):
        elsewhere = sk.ones(4) * 2
    on_host = np.ones(4, "float32")
    for interface, remedy in [
        (elsewhere.__cuda_array_interface__, r"is on cuda:1, not on cuda:0\. Share it under sk\.device"),
        (on_host.__array_interface__, "not in the primary context of cuda:0"),
    ]:
        with pytest.raises(ValueError, match=remedy):
            sk.from_dlpack(types.SimpleNamespace(__cuda_array_interface__=interface))


def test_dlpack_on_a_card():
    with sk.device("cuda:1"):
        x = sk.arange(8) * 3
    twin = sk.from_dlpack(x)
    assert (x.__dlpack_device__(), twin.device, twin.tolist()) == ((2, 1), "cuda:1", list(range(0, 24, 3)))
    assert address(twin) == address(x)
    with pytest.raises(BufferError, match="has no address"):
        np.from_dlpack(x.to("opencl:0"))


def test_dlpack_copies_to_the_cpu_when_asked(device):
    for x in (sk.arange(3.0) * 2, keras.Variable([0.0, 2, 4])):
        assert np.from_dlpack(x, device="cpu").tolist() == [0, 2, 4]
    with pytest.raises(BufferError, match="only as a copy"):
        np.from_dlpack(sk.ones(2) * 2, device="cpu", copy=False)


def test_producers_on_a_card_may_be_read_only_or_know_no_versions():
    x = sk.arange(4) * 3

    def read_only(stream, max_version=None):
        if max_version is None:
            raise BufferError("read-only memory needs a versioned capsule")
        return x.__dlpack__(stream=stream, max_version=max_version)

    for export in (read_only, lambda stream: x.__dlpack__(stream=stream)):
        producer = types.SimpleNamespace(__dlpack__=export, __dlpack_device__=x.__dlpack_device__)
        assert sk.from_dlpack(producer).tolist() == [0, 3, 6, 9]


def test_an_empty_array_has_no_address():
    empty = sk.zeros((0, 3)) + 1
    assert address(empty) == 0
    assert sk.from_dlpack(empty).shape == (0, 3)


def test_a_single_batch_on_the_card_stays_there():
    x, y = map(sk.array, labelled_rows(32))
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.train_on_batch(x, y)
    uploads = stand_in.count("cuMemcpyHtoDAsync")
    model.train_on_batch(x, y)
    assert stand_in.count("cuMemcpyHtoDAsync") == uploads
