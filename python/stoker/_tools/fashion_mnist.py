"""Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research), from wherever this machine has it."""

import gzip
import os
import socket
import zlib
from pathlib import Path

import numpy as np

CLASSES = (
    "T-shirt",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)

_DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
_PATIENCE_SECONDS = 10
_REMEDY = "Install Debian's dataset-fashion-mnist, or set FASHION_MNIST to a folder with its four .gz files."

Split = tuple[np.ndarray, np.ndarray]


class UnavailableError(OSError):
    """This machine has no copy, and cannot download one."""


def _read(folder: Path, prefix: str) -> Split:
    try:
        pixels = gzip.decompress((folder / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
        labels = np.frombuffer(
            gzip.decompress((folder / f"{prefix}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8
        )
        return np.frombuffer(pixels, np.uint8, offset=16).reshape(len(labels), 28, 28), labels
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise OSError(f"cannot read Fashion-MNIST in {folder} ({error}). {_REMEDY}") from error


def load() -> tuple[Split, Split]:
    """The training and test images with their labels, as uint8."""
    named = os.environ.get("FASHION_MNIST")
    if named or _DEBIAN_FOLDER.exists():
        folder = Path(named or _DEBIAN_FOLDER)
        return _read(folder, "train"), _read(folder, "t10k")
    import keras

    # Behind a firewall that drops packets, Keras would wait for minutes.
    usual_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_PATIENCE_SECONDS)
    try:
        training, test = keras.datasets.fashion_mnist.load_data()
    except Exception as error:  # Keras raises a bare Exception when a download fails
        raise UnavailableError(
            f"Fashion-MNIST is not in Keras' cache and could not be downloaded. {_REMEDY}"
        ) from error
    finally:
        socket.setdefaulttimeout(usual_timeout)
    return training, test
