import os

os.environ.update(KERAS_BACKEND="stoker", STOKER_DEVICE="cpu")

import keras
import pytest

import stoker as sk


@pytest.fixture(autouse=True)
def _fresh_state():
    before = sk.settings()
    keras.utils.set_random_seed(0)
    yield
    sk.configure(threads=before.threads, simd=before.simd)


@pytest.fixture(params=sk.simd_targets())
def every_target(request):
    sk.configure(simd=request.param)
