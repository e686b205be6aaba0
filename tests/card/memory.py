"""Memory limits, and memory that is shared with other libraries and processes."""

import importlib
import importlib.util
import json
import os
import subprocess
import sys
from functools import partial

import keras
import numpy as np
import pytest
from card.runner import Case, UnavailableError

import stoker as sk

MIB = 1 << 20
X = np.random.default_rng(0).normal(size=(4096, 6)).astype("float32")


def _model():
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(256, "tanh"), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


def _grows_and_is_given_back():
    sk.memory.release()
    before = sk.memory.stats().reserved
    assert before < 16 * MIB
    x = sk.array(np.ones(16 * MIB, "float32"))
    assert sk.memory.stats().reserved >= before + 64 * MIB
    del x
    sk.memory.release()
    assert sk.memory.stats().reserved == before


def _a_smaller_batch_trains_within_the_limit():
    model = _model()
    sk.memory.set_limit("4MiB")
    with pytest.raises(sk.OutOfMemoryError, match=r"limit 4\.0 MiB"):
        model.fit(X, X[:, :1], batch_size=4096, verbose=0)
    model.fit(X, X[:, :1], batch_size=256, steps_per_epoch=3, verbose=0)
    assert int(model.optimizer.iterations) == 3
    assert sk.memory.stats().reserved <= 4 * MIB


def _the_drivers_refusal_is_survived(device):
    total = next(each.memory for each in sk.devices() if each == device)
    sk.memory.set_limit(4 * total)
    with pytest.raises(sk.OutOfMemoryError):
        sk.zeros((2, total // 4)).numpy()
    assert sk.ones(5).sum().item() == 5


def _two_processes_train_alike():
    code = (
        "import keras; from card.memory import X, _model; keras.utils.set_random_seed(0);"
        "print(_model().fit(X, X[:, :1], steps_per_epoch=40, verbose=0).history['loss'][0])"
    )
    environment = os.environ | {"STOKER_MEMORY_LIMIT": "40%"}
    pair = [
        subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE) for _ in "ab"
    ]
    first, second = (float(process.communicate()[0]) for process in pair)
    assert first == second < 1


def _is_listed_among_the_cards_users(device):
    held = sk.array(np.ones(64 * MIB, "float32"))
    listing = subprocess.check_output([sys.executable, "-m", "stoker", "devices", "--json"])
    (card,) = (usage for usage in json.loads(listing) if usage["name"] == device)
    print(card)
    if card["memory_used"] is None:
        raise UnavailableError("NVML does not answer.")
    assert card["memory_used"] >= held.nbytes


def _library(name, device):
    """It, and a function that puts a NumPy array on the device in its form."""
    if not importlib.util.find_spec(name):
        raise UnavailableError(f"{name} is not installed.")
    library = importlib.import_module(name)
    if name == "torch":
        if device != "cpu" and not library.cuda.is_available():
            raise UnavailableError("This PyTorch sees no card.")
        return library, partial(library.tensor, device=device)
    if name == "cupy":
        library.cuda.Device(int(device.partition(":")[2])).use()
    return library, library.array


def _arrays_cross_without_a_copy(name, device):
    library, place = _library(name, device)
    theirs = place(np.zeros(MIB, "float32"))
    for _ in range(200):  # still queued on their stream when Stoker asks for it
        theirs += 1
    ours = sk.from_dlpack(theirs)
    assert ours.device == device
    doubled = library.from_dlpack(ours * 2)
    assert (float(doubled.min()), float(doubled.max())) == (400, 400)
    theirs[0] = -1
    assert ours[0].item() == -1


def _a_shared_weight_is_read_and_written(name, device):
    library, place = _library(name, device)
    model = _model()
    bias = library.from_dlpack(model.weights[-1])
    model.fit(X, X[:, :1] + 3, steps_per_epoch=40, verbose=0)
    assert float(bias[0]) == model.get_weights()[-1][0] != 0
    before = model.predict_on_batch(X[:4])
    bias += 1
    np.testing.assert_allclose(model.predict_on_batch(sk.from_dlpack(place(X[:4]))), before + 1, atol=1e-5)


def _the_cuda_array_interface_works(device):
    cupy, _ = _library("cupy", device)
    assert float(cupy.asarray(sk.arange(5.0) * 2).sum()) == 20


def cases(device):
    """memory limits, two processes on one card, and arrays shared with CuPy and PyTorch"""
    yield Case("memory grows on demand and is given back", _grows_and_is_given_back)
    yield Case("a smaller batch trains within the limit", _a_smaller_batch_trains_within_the_limit)
    yield Case("two processes train alike", _two_processes_train_alike)
    if device.startswith("cuda"):
        yield Case("the driver's refusal is survived", partial(_the_drivers_refusal_is_survived, device))
        yield Case(
            "stoker devices sees the memory", partial(_is_listed_among_the_cards_users, device), reports=True
        )
        yield Case("cupy: __cuda_array_interface__", partial(_the_cuda_array_interface_works, device))
    # OpenCL's memory cannot be shared. On the CPU, NumPy takes CuPy's place.
    for name in {"cuda": ["cupy", "torch"], "cpu": ["numpy", "torch"]}.get(device.partition(":")[0], []):
        yield Case(
            f"{name}: arrays cross without a copy", partial(_arrays_cross_without_a_copy, name, device)
        )
        yield Case(f"{name}: a shared weight", partial(_a_shared_weight_is_read_and_written, name, device))
