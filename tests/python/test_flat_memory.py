"""Each case runs in a process of its own, which reports what it holds at three marks."""

import json

import pytest
from processes import run_python

START = """
import ctypes, gc, json, re, warnings
import keras, numpy as np
import stoker as sk
warnings.simplefilter("ignore", sk.PerformanceWarning)
x = np.random.default_rng(0).normal(size=(1000, 200)).astype("float32")

def build():
    model = keras.Sequential([keras.Input((200,)), keras.layers.Dense(200, "relu"), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model

def watch(action, turns):
    marks = []
    for turn in range(1, turns + 1):
        action(turn)
        if turn % (turns // 4) == 0:
            gc.collect()
            ctypes.CDLL(None).malloc_trim(0)
            resident = int(re.search(r"RssAnon:\\s+(\\d+)", open("/proc/self/status").read())[1])
            marks.append([resident, sk.memory.stats().in_use])
    print(json.dumps(marks))
model = build()
"""

CASES = {
    "200 models": "watch(lambda _: build().fit(x[:70], x[:70, :1], verbose=0), 200)",
    "100,000 calls of predict": "watch(lambda _: model.predict(x[:1], verbose=0), 100_000)",
    "1,000 batch shapes": """
sizes = np.arange(1000) * 617 % 1000 + 1  # any run of them spans the whole range
watch(lambda turn: model.train_on_batch(x[: sizes[turn - 1]], x[: sizes[turn - 1], :1]), 1000)
""",
}


@pytest.mark.parametrize("case", CASES)
def test_memory_reaches_a_plateau(case):
    _, half, _, end = json.loads(run_python(START + CASES[case]).stdout)
    assert end[0] - half[0] < 4096, "KiB resident"
    assert end[1] <= 1.2 * half[1]
