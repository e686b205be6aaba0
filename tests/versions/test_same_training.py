"""Every Keras gives the same weights, and opens what the others and Stoker 0.1.0 have stored."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from releases import NEWEST, OLDER, RELEASES, ROOT, numbers, python_on

pytestmark = pytest.mark.xdist_group("one training on each")
RELEASED = ROOT / "tests/python/fixtures/stoker-0.1.0"


def run(release, command, output, *folders):
    result = python_on(release, Path(__file__).with_name("training.py"), command, output, *folders)
    assert result.returncode == 0, result.stdout
    version, results = pickle.loads(output.read_bytes())
    assert version == release
    return results


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {release: tmp_path_factory.mktemp(release, numbered=False) for release in RELEASES}


@pytest.fixture(scope="module")
def written(folders):
    return {name: run(name, "write", folder / "results.pickle", folder) for name, folder in folders.items()}


@pytest.fixture(scope="module", params=RELEASES)
def opened(request, folders, written):
    return run(request.param, "read", folders[request.param] / "opened.pickle", *folders.values(), RELEASED)


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


@pytest.mark.parametrize("release", OLDER)
def test_the_same_training_gives_the_same_weights(release, written):
    ours, newest = written[release], written[NEWEST]
    assert not np.array_equal(ours["trained"][0], ours["start"][0])
    for name in ("start", "unnormalized"):
        np.testing.assert_equal(ours[name], newest[name], err_msg=name)
    # Keras 3.16 has another formula for layer normalisation, which rounds otherwise.
    np.testing.assert_allclose(flat(ours["trained"]), flat(newest["trained"]), atol=1e-5)
    for name, weights in newest["variants"].items():
        distance = abs(flat(ours["variants"][name]) - flat(weights)).max()
        # Keras 3.13 does not divide an activity regularizer's result by the batch size.
        if name != "penalties" or numbers(release) >= (3, 14):
            assert distance <= (1e-6 if name == "normalisations" else 0), name


def assert_opened(found, expected, tolerance):
    np.testing.assert_array_equal(flat(found["saved"]), flat(expected["saved"]))
    for name in ("predictions", "trained"):
        np.testing.assert_allclose(flat(found[name]), flat(expected[name]), atol=tolerance, err_msg=name)


@pytest.mark.parametrize("writer", RELEASES)
def test_the_files_of_any_keras_open_and_resume(writer, opened, written):
    assert_opened(opened[writer], written[writer], 1e-5)


def test_the_files_of_the_first_release_open_and_resume(opened):
    """The released build wrote them with `training.write`, on Keras 3.15.1. Never make them again."""
    with np.load(RELEASED / "expected.npz") as expected:
        assert_opened(opened[RELEASED.name], expected, 1e-4)  # another processor rounds otherwise
