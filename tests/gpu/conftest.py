import ctypes
import os

import stand_in

os.environ.pop("CUDA_VISIBLE_DEVICES", None)
os.environ.pop("STOKER_DEVICE", None)
os.environ.update(
    KERAS_BACKEND="stoker",
    POCL_DEVICES="pthread pthread pthread",
    STOKER_TF32="0",  # so that results can be held to the CPU's
    STOKER_VERIFY="1",
    STOKER_CACHE_DIR=str(stand_in.BUILD / "cache"),
)

import keras
import pytest

import stoker as sk


@pytest.fixture(autouse=True)
def _keeps_the_rules():
    keras.utils.set_random_seed(0)
    breaches = stand_in.count("breaches")
    yield
    sk.configure(memory_limit="default", tf32=False)
    sk.synchronize()
    assert stand_in.count("breaches") == breaches
    current = ctypes.c_void_p()
    assert stand_in.driver.cuCtxGetCurrent(ctypes.byref(current)) == 0
    assert current.value is None, "Stoker must leave the thread's context as it found it"


@pytest.fixture(params=["opencl:0", "cuda:0"])
def device(request):
    with sk.device(request.param):
        yield request.param


@pytest.fixture(params=[pytest.param("opencl:0", marks=pytest.mark.slow), "cuda:0"])
def training_device(request):
    """PoCL takes long over a training, and the generator is the same for both."""
    with sk.device(request.param):
        yield request.param


def pytest_sessionstart():
    assert "Stand-in" in sk.devices()[1].model
