import pickle

import numpy as np
import pytest
import travelling_model as travelling
from processes import run_python


@pytest.fixture(scope="module", params=["jax", "tensorflow", "torch"])
def exchange(request, tmp_path_factory):
    ours, theirs = tmp_path_factory.mktemp("stoker"), tmp_path_factory.mktemp(request.param)
    our_states = travelling.save(ours)
    code = f"import torch, runpy; runpy.run_path({travelling.__file__!r}, run_name='__main__')"
    run_python(code, ours, theirs, KERAS_BACKEND=request.param, TORCHDYNAMO_DISABLE="1")
    backend, their_states, resumed_there = pickle.loads((theirs / "results.pickle").read_bytes())
    assert backend == request.param
    return our_states, resumed_there, their_states, theirs


def assert_resumed(found, expected):
    for ours, theirs in zip(found[0], expected[0], strict=True):
        np.testing.assert_array_equal(ours, theirs)
    for ours, theirs in zip(found[1], expected[1], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("name", travelling.FILES)
def test_another_backend_resumes_from_our_file(name, exchange):
    our_states, resumed_there, _, _ = exchange
    assert_resumed(resumed_there[name], our_states)


@pytest.mark.parametrize("name", travelling.FILES)
def test_we_resume_from_another_backends_file(name, exchange):
    _, _, their_states, folder = exchange
    assert_resumed(travelling.resume(folder / name), their_states)


def test_a_pickled_model_resumes():
    model = travelling.build()
    saved = travelling.train(model)
    twin = pickle.loads(pickle.dumps(model))
    assert_resumed((travelling.state(twin), travelling.train(twin)), (saved, travelling.train(model)))
