"""What the examples share: Fashion-MNIST, and a way to draw it."""

import gzip
import os
from pathlib import Path

import keras
import numpy as np
from PIL import Image


def training_images():
    """[60000, 28, 28, 1], from 0 to 1. From Debian's dataset-fashion-mnist, or else downloaded."""
    path = Path(
        os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"), "train-images-idx3-ubyte.gz"
    )
    if path.exists():
        pixels = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16)
    else:
        pixels = keras.datasets.fashion_mnist.load_data()[0][0]
    return pixels.reshape(-1, 28, 28, 1) / np.float32(255)


def draw(path, *rows):
    sheet = np.vstack([np.hstack(np.asarray(row)[..., 0]) for row in rows])
    picture = Image.fromarray((255 * sheet.clip(0, 1)).astype("uint8"))
    picture.resize((3 * picture.width, 3 * picture.height), Image.Resampling.NEAREST).save(path)
    print(f"Drew {path}")
