"""Runs the code in the README and the manual. The cards that it names are the stand-in's."""

import re
import subprocess
from pathlib import Path

import pytest
import stand_in

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = ("tensorflow.md", "text.md", "tutorial.md")  # by tests/keras and tests/manual

# What the pages take for granted.
START = """
import ctypes, os, sys
import keras, numpy as np, pandas as pd
import stoker as sk
from stoker._tools.cli import main
os.chdir(sys.argv[1])

def make_model(shape=(6,)):
    model = keras.Sequential([keras.Input(shape), keras.layers.Dense(4, "relu"), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model

x = np.random.default_rng(0).normal(size=(128, 6)).astype("float32")
y, model = x[:, :1].copy(), make_model()
"""
BEFORE = {
    "time-series.md": """
rows = pd.DataFrame({"shop": ["Leeds", "York"], "area": [4, 7], "offer": 1}).merge(
    pd.Series(pd.date_range("2025-01-01", periods=107), name="day"), how="cross"
)
frame, next_week = rows.query("day < 20250411").assign(sold=3, price=2.5), rows.query("day >= 20250411")
""",
    "coming-from.md": 'source = "__global__ void scale(const float* x, float* y, long long n) {}"',
}
AFTER = {
    "custom-training.md": """
assert scale(x, np.float32([2])).tolist() == (2 * x).tolist()
own = Model(model.inputs[0], model.outputs[0])
own.compile("sgd", "mse", metrics=["mae"])
assert own.fit(x, y).history["loss"][0] > 0
""",
    "watching.md": 'assert os.path.getsize("comparison.html") and os.listdir("logs")',
    "time-series.md": 'assert forecasts["target_time"].tolist() == next_week["day"].tolist()',
    "sparse.md": "assert int(model.optimizer.iterations) == 25",
    "fast-paths.md": "assert int(model.optimizer.iterations) == 8",
    "keras.md": "assert int(model.optimizer.iterations) == 20",
    "long-runs.md": 'assert os.path.exists("run/step-0000000040")',
}
SCALE = 'extern "C" void scale(float* x, float* by, float* y, long long n) { while (n--) y[n] = x[n] * *by; }'


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def code_of(page):
    if page.name != "coming-from.md":
        return blocks_of(page, "python")
    lines = re.findall(r"^\| [^|]+ \| `([^`]+)` \|", page.read_text().partition("## Other habits")[2], re.M)
    assert len(lines) == 8
    return [f"assert main({line.split()[1:]}) == 0" if line.startswith("stoker ") else line for line in lines]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if code_of(page) and page.name not in RUN_ELSEWHERE],
    ids=lambda page: page.name,
)
def test_the_python_runs(page, tmp_path):
    subprocess.run(
        ["c++", "-shared", "-xc++", "-", "-o", tmp_path / "scale.so"], input=SCALE.encode(), check=True
    )
    parts = [START, BEFORE.get(page.name, ""), *code_of(page), AFTER.get(page.name, ""), "print('ended')"]
    assert stand_in.run_with("\n".join(parts), tmp_path, STOKER_DEVICE="cpu").stdout.endswith("ended\n")


def test_the_cpp_compiles():
    (block,) = blocks_of(ROOT / "docs/cpp.md", "cpp")
    source = f"""#include <stoker/stoker.h>
        namespace sk = stoker;
        void train(sk::Variables weights, sk::Feed feed, sk::Array (*logits)(sk::Array)) {{ {block} }}"""
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT / 'include'}", "-xc++", "-"]
    assert subprocess.run(command, input=source, text=True, capture_output=True).stderr == ""


def test_the_c_compiles():
    (source,) = blocks_of(ROOT / "docs/shipping.md", "c")
    command = ["cc", "-std=c99", "-Wall", "-fsyntax-only", f"-I{ROOT / 'include'}", "-xc", "-"]
    assert subprocess.run(command, input=source, text=True, capture_output=True).stderr == ""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", words).lower().replace(" ", "-") for words in headings]
