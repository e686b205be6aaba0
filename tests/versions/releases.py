"""Runs Python, or tests, on a given release of Keras. scripts/test installs the older ones."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
OLDER = (ROOT / "scripts/requirements-older-keras.txt").read_text().replace("keras==", "").split()
NEWEST = importlib.metadata.version("keras")
RELEASES = [*OLDER, NEWEST]


def numbers(release):
    return tuple(map(int, release.split(".")))


def python_on(release, *arguments, first_on_path=(), **environment):
    folders = [*first_on_path, ROOT / "tests/python", os.environ.get("PYTHONPATH")]
    if release != NEWEST:
        folders.insert(0, ROOT / "build/keras" / release)
        assert (folders[0] / f"keras-{release}.dist-info").exists(), "Run scripts/test versions."
    environment |= {"KERAS_BACKEND": "stoker", "STOKER_DEVICE": "cpu"}
    environment["PYTHONPATH"] = os.pathsep.join(str(folder) for folder in folders if folder)
    return subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def pytest_on(release, tests, *flags, **options):
    """Each test is a file's name, perhaps with `::function`. They run in one process, so share a folder."""
    paths = []
    for test in tests:
        file = test.partition("::")[0]
        (path,) = ROOT.glob(f"tests/*/{file}")
        paths.append(str(path.with_name(test)))
    return python_on(release, "-m", "pytest", "-q", "-p", "no:cacheprovider", *flags, *paths, **options)
