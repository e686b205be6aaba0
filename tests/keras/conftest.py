import os
import signal

os.environ.update(KERAS_BACKEND="stoker", STOKER_VERIFY="1", TF_CPP_MIN_LOG_LEVEL="3")
os.environ.setdefault("STOKER_DEVICE", "cpu")

import torch  # noqa: F401  (first: it crashes if TensorFlow has loaded its own LLVM before)

# isort: split
import keras
import pytest

# A shell starts its background jobs deaf to Ctrl-C, and they pass that on to their children.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _fresh_state():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")
