import pickle
import sys

import adversarial_runs
import numpy as np
import pytest
import torch
from processes import run_python
from support import classifier, labelled_rows

import stoker as sk


@pytest.fixture(scope="module")
def on_tensorflow(tmp_path_factory):
    path = tmp_path_factory.mktemp("adversarial") / "updates"
    code = f"import runpy; runpy.run_path({adversarial_runs.__file__!r}, run_name='__main__')"
    run_python(code, path, KERAS_BACKEND="tensorflow", PYTHONPATH=":".join(sys.path))
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("make", [adversarial_runs.adversarial, adversarial_runs.wgan_gp])
def test_the_updates_are_those_of_tensorflow(make, on_tensorflow):
    found, start = adversarial_runs.updates(make)
    checked = 0
    for ours, theirs, weight in zip(found, on_tensorflow[make.__name__], start, strict=True):
        rounding = 4 * np.spacing(abs(weight).max())
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * abs(theirs).max() + rounding)
        checked += abs(theirs).max() > 30 * rounding
    assert checked > len(found) / 2


@pytest.mark.parametrize("peer", ["jax", "tensorflow"])
def test_the_benchmark_trains_and_predicts_with_each_peers_own_step(peer):
    code = """
        from stoker._tools.bench.workloads import adversarial
        workload = adversarial().first(20)
        print(workload.fit(), workload.fit())
        workload.predict()
    """
    first, second = map(float, run_python(code, KERAS_BACKEND=peer).stdout.split())
    assert second < 0.9 * first


def test_pytorch_reads_and_writes_weights_batches_and_gradients():
    x, y = labelled_rows(32)
    model, expected = classifier("sgd"), classifier("sgd")
    weights = [torch.from_dlpack(weight) for weight in model.trainable_weights]
    with sk.GradientTape() as tape:
        loss = model.compute_loss(y=y, y_pred=model(sk.from_dlpack(torch.from_numpy(x))))
    for weight, gradient in zip(weights, tape.gradient(loss, model.trainable_weights), strict=True):
        weight -= 0.01 * torch.from_dlpack(gradient)
    expected.train_on_batch(x, y)
    for ours, theirs in zip(model.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-7)
    assert torch.from_dlpack(sk.from_dlpack(torch.ones(2, dtype=torch.bfloat16))).dtype == torch.bfloat16
