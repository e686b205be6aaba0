"""Parity, and a slice of tests/python, on each older Keras."""

import pytest
from releases import NEWEST, OLDER, ROOT, numbers, pytest_on

from stoker._keras.compat import table, versions

FILES = ("test_parity.py", "test_compat.py", "test_saving.py", "test_keras_ops.py", "test_models.py")


def test_every_supported_version_is_tested():
    tested = [numbers(release)[:2] for release in (*OLDER, NEWEST)]
    assert tested == [(3, minor) for minor in range(versions.OLDEST[1], versions.NEWEST_TESTED[1] + 1)]


@pytest.mark.parametrize("release", OLDER)
def test_parity_and_the_test_of_each_row(release):
    named = {row.test for row in table.ROWS if row.is_for(numbers(release))}
    files = {path.name for path in (ROOT / "tests/python").iterdir()} - set(FILES)
    tests = [*FILES, *sorted(test for test in named if test.partition("::")[0] in files)]
    result = pytest_on(release, [*tests, "test_checkpoint.py::test_a_checkpoint_of_each_version_resumes"])
    assert result.returncode == 0, result.stdout
