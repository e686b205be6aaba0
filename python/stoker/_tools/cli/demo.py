"""Train a small network on Fashion-MNIST, and draw its predictions."""

import argparse
import os
import time
from pathlib import Path

import numpy as np

import stoker
from stoker._tools import drawn_digits, fashion_mnist
from stoker._tools.fashion_mnist import Split

_COLUMNS, _ROWS = 8, 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--epochs", type=int, default=10, help="passes over the data (default: %(default)s)")
    parser.add_argument(
        "--output", type=Path, default=Path("stoker-demo.png"), help="the picture (default: %(default)s)"
    )


def _load() -> tuple[tuple[Split, Split], tuple[str, ...]]:
    """The training and test data, and the names of the classes."""
    try:
        return fashion_mnist.load(), fashion_mnist.CLASSES
    except fashion_mnist.UnavailableError as error:
        print(f"{error}\nThis run trains on digits that Stoker draws itself.")
        return drawn_digits.load(), drawn_digits.CLASSES


def _draw(shown: Split, probabilities: np.ndarray, classes: tuple[str, ...], title: str, path: Path) -> None:
    from PIL import Image, ImageDraw, ImageFont

    side, gap, caption, heading = 112, 14, 40, 52
    sheet = Image.new("RGB", (gap + _COLUMNS * (side + gap), heading + _ROWS * (side + caption + 4)), "white")
    pen = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(14)
    pen.text((gap, gap), title, "black", ImageFont.load_default(20))
    for i, (image, label, scores) in enumerate(zip(*shown, probabilities, strict=True)):
        left, top = gap + i % _COLUMNS * (side + gap), heading + i // _COLUMNS * (side + caption + 4)
        sheet.paste(Image.fromarray(255 - image).resize((side, side), Image.Resampling.NEAREST), (left, top))
        guess = int(scores.argmax())
        words = f"{classes[guess]}, {scores[guess]:.0%}" + (
            "" if guess == label else f"\nreally: {classes[label]}"
        )
        pen.text((left, top + side + 2), words, "#1a6b34" if guess == label else "#c0271d", font, spacing=2)
    sheet.save(path, format=None if path.suffix else "png")


def run(options: argparse.Namespace) -> int:
    if options.epochs < 1:
        raise ValueError(f"--epochs is {options.epochs}, but must be at least 1.")
    if not os.access(options.output.parent, os.W_OK):
        raise OSError(f"cannot write to the folder {options.output.parent}. Name another file with --output.")
    os.environ["KERAS_BACKEND"] = "stoker"
    import keras

    ((x, y), (x_test, y_test)), classes = _load()
    scaled, scaled_test = x / np.float32(255), x_test / np.float32(255)
    layers = keras.layers
    model = keras.Sequential([layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    start = time.perf_counter()
    model.fit(scaled, y, epochs=options.epochs)
    seconds = time.perf_counter() - start
    accuracy = model.evaluate(scaled_test, y_test, verbose=0)[1]

    steps = int(model.optimizer.iterations)
    summary = (
        f"{steps:,} steps in {seconds:.1f} s on {stoker.settings().device}. Test accuracy: {accuracy:.1%}"
    )
    shown = slice(_COLUMNS * _ROWS)
    probabilities = model.predict(scaled_test[shown], verbose=0)
    _draw((x_test[shown], y_test[shown]), probabilities, classes, summary, options.output)
    print(f"{summary}\nTest images and their predictions: {options.output.resolve()}")
    return 0
