"""Runs the code of the manual's pages that need TensorFlow."""

import re
from pathlib import Path

import keras
import numpy as np


def run_page(name, **names):
    page = (Path(__file__).parents[2] / "docs" / name).read_text()
    names["keras"] = keras
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)), names)
    return names


def test_text():
    names = run_page("text.md", reviews=np.array(["très bien", "so dull"] * 10), labels=np.arange(20) % 2)
    assert int(names["model"].optimizer.iterations) == 1
    assert "dull" in names["encode"].get_vocabulary()


def test_tensorflow():
    x = np.linspace(-3, 3, 64, dtype="float32")[:, None]
    names = run_page("tensorflow.md", x=x, y=-x)
    assert int(names["model"].optimizer.iterations) == 2
    np.testing.assert_allclose(names["huber"](x, -x), keras.losses.huber(x, -x), rtol=1e-6)
