"""The random generators that Python and NumPy share among all their callers."""

import random
from typing import Any

import numpy as np


def random_state() -> dict[str, Any]:
    version, words, spare = random.getstate()
    return {
        "python": [version, np.array(words, np.uint32), spare],
        "numpy": np.random.get_state(legacy=False),
    }


def set_random_state(state: dict[str, Any]) -> None:
    version, words, spare = state["python"]
    random.setstate((version, tuple(words.tolist()), spare))
    np.random.set_state(state["numpy"])
