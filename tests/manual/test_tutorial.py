"""Follows the tutorial as a reader does: writes its files, applies its diffs, and types its commands."""

import doctest
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
BLOCKS = re.findall(r"^```(python|diff|console)\n(.*?)^```", PAGE, re.M | re.S)
DEBIANS_COPY = "/usr/share/datasets/fashion-mnist"
PROGRAMS = {"python": [sys.executable], "stoker": [sys.executable, "-m", "stoker"]}
NUMBER = re.compile(r"\d[\d,]*(\.\d+)?(e[-+]\d+)?( ?(ns|us|µs|ms|s|[KM]iB)\b)?")
ACCURACY = re.compile(r"Test accuracy: (\S+)")


def offline(script):
    """Keras would download the data, and refuses Debian's copy, which is compressed otherwise."""
    load = "__import__('importlib').import_module('stoker._tools.fashion_mnist').load()"
    script = script.replace("keras.datasets.fashion_mnist.load_data()", load)
    assert "keras.datasets" not in script
    return script


def apply(diff, file):
    lines = diff.splitlines()
    old, new = ("".join(f"{line[1:]}\n" for line in lines if line[:1] != sign) for sign in "+-")
    assert file.read_text().count(old) == 1, old
    file.write_text(file.read_text().replace(old, new))


def run(command, folder, interrupt_after=None):
    words, environment = shlex.split(command), {**os.environ, "FASHION_MNIST": DEBIANS_COPY}
    del environment["KERAS_BACKEND"]
    while "=" in words[0]:
        environment.update([words.pop(0).split("=")])
    with subprocess.Popen(
        PROGRAMS[words[0]] + words[1:],
        cwd=folder,
        env={**environment, "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        printed = ""
        for line in process.stdout:
            printed += line
            if line == interrupt_after:
                process.send_signal(signal.SIGINT)
    assert process.returncode == (-signal.SIGINT if interrupt_after else 0), printed
    return printed


def assert_looks_like(shown, printed):
    """Times and the last digits differ between machines, so only the words are compared."""
    want, got = (NUMBER.sub("#", text) for text in (shown, printed))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(want, got, flags), (
        f"{shown}\nis shown, but it printed\n{printed}"
    )
    for figures in zip(ACCURACY.findall(shown), ACCURACY.findall(printed), strict=False):
        assert float(figures[1]) == pytest.approx(float(figures[0]), abs=0.015)


def test_the_tutorial(tmp_path):
    on_stoker = []
    for language, block in BLOCKS:
        if language == "python":
            (tmp_path / block.split()[1]).write_text(offline(block))  # its first line is "# NAME"
        elif language == "diff":
            apply(block, tmp_path / "train.py")
        else:
            for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.M):
                lines = shown.splitlines(keepends=True)
                printed = run(command, tmp_path, lines[lines.index("^C\n") - 1] if "^C\n" in lines else None)
                assert_looks_like(shown.replace("^C\n", ""), printed)
                on_stoker += ACCURACY.findall(printed) if command.startswith("stoker") else []

    assert len(on_stoker) >= 3
    assert len(set(on_stoker)) == 1, "a profile, a guard or a resumption changed the result"
    assert {"run.html", "fashion.stoker", "fashion.onnx"} <= set(os.listdir(tmp_path))
