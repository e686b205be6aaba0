import os

os.environ["KERAS_BACKEND"] = "stoker"

import keras
import pytest

import stoker as sk


@pytest.fixture(autouse=True)
def _fresh_state():
    before = sk.settings()
    keras.utils.set_random_seed(0)
    yield
    sk.configure(device=before.device, threads=before.threads, simd=before.simd)


@pytest.fixture(params=sk.simd_targets())
def every_target(request):
    sk.configure(simd=request.param)
