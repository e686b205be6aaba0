"""STOKER_DUMP and STOKER_VERIFY. They are read once, so each case has a process of its own."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import stoker as sk
x = sk.ones((4, 6), "bfloat16")
print(sk.compile(lambda a: sk.sum(sk.softmax(sk.tanh(a @ a.T))[:, 1:], 1))(x).tolist())
"""
STAGES = ["input", "lower", "simplify", "layout", "cluster", "schedule", "plan"]


def run(**variables):
    return subprocess.run(
        [sys.executable, "-c", SCRIPT],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )


def test_each_pass_is_written_as_text(tmp_path):
    done = run(STOKER_DUMP=str(tmp_path / "new folder"))
    assert done.stdout == "[0.75, 0.75, 0.75, 0.75]\n", done.stderr
    files = sorted(max((tmp_path / "new folder").iterdir()).iterdir())
    assert [file.name for file in files] == [f"{i}-{stage}.txt" for i, stage in enumerate(STAGES)]
    texts = {stage: file.read_text() for stage, file in zip(STAGES, files, strict=True)}
    assert "%1 = transpose %0 {permutation=(1, 0)} : bfloat16(6, 4)" in texts["input"]
    assert "%2 = matmul %0, %1 : float32(4, 4)" in texts["input"]
    assert "{axis=1, start=1, step=1} : bfloat16(4, 3)" in texts["simplify"]
    assert "at 1 strides (4, 1)" in texts["layout"]
    assert "v2 = tanh v1 : bfloat16" in texts["plan"]


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"STOKER_DUMP": __file__}, "Set STOKER_DUMP to a folder"),
        ({"STOKER_VERIFY": "yes"}, "STOKER_VERIFY is 'yes': set it to 0 or 1"),
    ],
)
def test_a_bad_value_is_named(variables, words):
    assert words in run(**variables).stderr
