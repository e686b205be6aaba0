"""Pictures of digits, drawn here, so that the demo runs on a machine with no data set and no network."""

import numpy as np

from stoker._tools.fashion_mnist import Split

CLASSES = tuple("0123456789")

_SIDE, _MARGIN = 28, 3
_SIZES, _DEGREES = range(18, 28, 2), range(-30, 31, 5)


def _shapes(digit: str) -> np.ndarray:
    """In every size and slant, with a margin to shift within."""
    from PIL import Image, ImageDraw, ImageFont

    side, shapes = _SIDE + 2 * _MARGIN, []
    for size in _SIZES:
        picture = Image.new("L", (side, side))
        ImageDraw.Draw(picture).text((side / 2, side / 2), digit, 255, ImageFont.load_default(size), "mm")
        shapes += [np.asarray(picture.rotate(degrees, Image.Resampling.BILINEAR)) for degrees in _DEGREES]
    return np.stack(shapes)


def load() -> tuple[Split, Split]:
    """In the sizes and dtypes of Fashion-MNIST."""
    random = np.random.default_rng(0)
    shapes = np.stack([_shapes(digit) for digit in CLASSES])
    shifted = np.lib.stride_tricks.sliding_window_view(shapes, (_SIDE, _SIDE), axis=(2, 3))

    def draw(count: int) -> Split:
        choices = tuple(random.integers(options, size=count) for options in shifted.shape[:4])
        noise = random.integers(96, size=(count, _SIDE, _SIDE), dtype=np.uint8)
        return np.maximum(shifted[choices], noise), choices[0].astype(np.uint8)

    return draw(60_000), draw(10_000)
