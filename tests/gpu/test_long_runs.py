from pathlib import Path

import numpy as np
import pytest
import stand_in
from property_support import check_seed
from resume_support import X, Y, check_nan_guard, check_resumes, network

import stoker as sk


def test_a_run_resumes_exactly(device, tmp_path):
    check_resumes(tmp_path, lambda: (network(), (X, Y)), validation_data=(X, Y))


def test_the_nan_guard_replays_to_the_failing_step(device):
    check_nan_guard()


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_random_ops_agree_with_numpy(device):
    for seed in range(40):
        check_seed(seed, [sk.compile])


@pytest.mark.parametrize("index", [2**31 - 1, -(2**40)])
def test_no_index_reaches_outside(index, device):
    """On the stand-in, a page that faults follows each allocation."""
    x, i = sk.ones((5, 3)), sk.array([0, index], "int64")
    for action in (lambda: x[i], lambda: sk.scatter_update(x, i[:, None], x[:2], "add")):
        with pytest.raises(sk.OutOfRangeError):
            action().numpy()
    np.testing.assert_array_equal(x, np.ones((5, 3)))


def test_an_impossible_allocation_raises_at_once(device):
    with pytest.raises(sk.OutOfMemoryError, match=f"{device} is out of memory"):
        sk.ones(2**40)


def test_the_interpreter_exits_cleanly_with_work_in_flight(device):
    code = f"""
        import sys, threading
        sys.path.insert(0, {str(Path(__file__).parents[1] / "python")!r})
        import keras, stoker as sk
        from support import classifier, labelled_rows
        begun = threading.Event()
        tell = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: begun.set())
        fit = lambda: classifier().fit(*labelled_rows(3200), epochs=10**6, callbacks=[tell], verbose=0)
        threading.Thread(target=fit, daemon=True).start()
        assert begun.wait(300)
        queued = [sk.ones((64, 64)) @ sk.ones((64, 64)) for _ in range(20)]
    """
    assert stand_in.run_with(code, STOKER_DEVICE=device).stderr == ""
