"""Runs the code of the manual's page on text, which needs TensorFlow."""

import re
from pathlib import Path

import keras
import numpy as np


def test_the_python_runs():
    page = (Path(__file__).parents[2] / "docs/text.md").read_text()
    names = {"keras": keras, "reviews": np.array(["très bien", "so dull"] * 10), "labels": np.arange(20) % 2}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)), names)
    assert int(names["model"].optimizer.iterations) == 1
    assert "dull" in names["encode"].get_vocabulary()
