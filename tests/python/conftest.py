import os
import signal

os.environ.update(KERAS_BACKEND="stoker", STOKER_DEVICE="cpu", STOKER_VERIFY="1")

import keras
import pytest

import stoker as sk

# A shell starts its background jobs deaf to Ctrl-C, and they pass that on to their children.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _fresh_state():
    before = sk.settings()
    keras.utils.set_random_seed(0)
    yield
    sk.configure(threads=before.threads, simd=before.simd)


@pytest.fixture(params=sk.simd_targets())
def every_target(request):
    sk.configure(simd=request.param)


@pytest.fixture(params=["at once", "compiled"])
def run(request):
    return lambda function, *args: (sk.compile(function) if request.param == "compiled" else function)(
        *map(sk.array, args)
    )
