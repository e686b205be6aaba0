"""Which Keras is installed."""

import functools
import re
import sys
from pathlib import Path

Version = tuple[int, ...]

OLDEST: Version = (3, 13)
NEWEST_TESTED: Version = (3, 16)


def text(version: Version) -> str:
    return ".".join(map(str, version)) or "of an unknown version"


@functools.cache
def in_folder(folder: str) -> Version:
    """Read from its files, since it is needed before Keras has run."""
    for file in (Path(folder, "src", "version.py"), Path(folder, "__init__.py")):
        source = file.read_text(encoding="utf-8") if file.exists() else ""
        if found := re.search(r"""^__version__ = ["'](\d+)\.(\d+)\.(\d+)""", source, re.MULTILINE):
            return tuple(map(int, found.groups()))
    return ()


def installed() -> Version:
    """Of the Keras that is imported, or is being imported."""
    return in_folder(sys.modules["keras"].__path__[0])


def require_supported(folder: str) -> None:
    if (version := in_folder(folder)) < OLDEST:
        raise ImportError(
            f"Stoker needs Keras {text(OLDEST)} or newer, but Keras {text(version)} is installed in "
            f"{folder}. Run: pip install --upgrade keras, or choose another KERAS_BACKEND."
        )


def mismatch(target: str, finding: str) -> ImportError:
    tested = f"keras>={text(OLDEST)},<{NEWEST_TESTED[0]}.{NEWEST_TESTED[1] + 1}"
    return ImportError(
        f"{target} in Keras {text(installed())} is not what Stoker expects: {finding}. Upgrade Stoker, or "
        f"install a Keras that it was tested with: pip install --upgrade '{tested}'"
    )
