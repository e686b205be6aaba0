"""Runs each row's test with that row left out of the table, on the newest Keras that the row is for."""

import pytest
from releases import RELEASES, numbers, pytest_on

from stoker._keras.compat import table

pytestmark = pytest.mark.slow


def release_for(row):
    return next(release for release in reversed(RELEASES) if row.is_for(numbers(release)))


def run_without(indices, release, test, folder):
    # As the interpreter starts, so that it holds in the processes that a test starts too.
    (folder / "sitecustomize.py").write_text(
        "from stoker._keras.compat.table import ROWS\n"
        f"ROWS[:] = [row for index, row in enumerate(ROWS) if index not in {indices}]\n"
    )
    return pytest_on(release, [test], "--exitfirst", "--tb=line", first_on_path=[folder])


@pytest.mark.parametrize(("release", "test"), sorted({(release_for(row), row.test) for row in table.ROWS}))
def test_it_passes_with_every_row(release, test, tmp_path):
    result = run_without([], release, test, tmp_path)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("index", range(len(table.ROWS)), ids=[row.target for row in table.ROWS])
def test_it_fails_without_its_row(index, tmp_path):
    row = table.ROWS[index]
    result = run_without([index], release_for(row), row.test, tmp_path)
    print(result.stdout)
    if row.test.startswith("test_activation.py"):  # then pytest cannot import Keras either
        assert "while loading conftest" in result.stdout
    else:
        assert result.returncode == pytest.ExitCode.TESTS_FAILED
