"""The CUDA stand-in, as tests reach it. scripts/test builds it."""

import ctypes
import os
from pathlib import Path

from processes import run_python

BUILD = Path(__file__).resolve().parents[2] / "build/stand_in"
LIBRARIES = {
    "cuda": "libcuda.so.1",
    "nvrtc": "libnvrtc.so.13",
    "cublasLt": "libcublasLt.so.13",
    "cudnn": "libcudnn.so.9",
    "nccl": "libnccl.so.2",
}

(BUILD / "kernels").mkdir(exist_ok=True)
os.environ["STAND_IN_FOLDER"] = str(BUILD / "kernels")
# Once loaded, they answer to their names ahead of any real library.
driver, *_ = (ctypes.CDLL(BUILD / folder / file) for folder, file in LIBRARIES.items())
driver.stand_in_count.restype = ctypes.c_int64
driver.stand_in_take_history.restype = ctypes.c_char_p


def count(name):
    return driver.stand_in_count(name.encode())


def history():
    """What has been queued and has run since the last call, in order."""
    return driver.stand_in_take_history().decode().splitlines()


def fail(function, error, after=0):
    driver.stand_in_fail(f"{function}:{error}:{after}".encode())


def run_with(code, *arguments, libraries=tuple(LIBRARIES), **environment):
    """Runs `code` in a new interpreter that finds `libraries` of the stand-in."""
    result = run_python(
        code, *arguments, LD_LIBRARY_PATH=":".join(str(BUILD / name) for name in libraries), **environment
    )
    assert "breach" not in result.stderr, result.stderr
    return result


def compilations(log):
    """The (options, source) of each that STAND_IN_COMPILE_LOG has recorded."""
    entries = log.read_text().split("\0")[:-1] if log.exists() else []
    return [(options.split(), source) for options, _, source in (entry.partition("\n") for entry in entries)]
