"""What the trials of an installation share."""

import os
import re
import subprocess
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parents[2]


def attempt(*command, cwd=None, **environment):
    # With the checkout on it, PYTHONPATH would hide what was installed.
    variables = {**os.environ, "STOKER_DEVICE": "cpu", "PYTHONPATH": "", **environment}
    return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)


def run(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def last_accuracy(output):
    return float(re.findall(r"[Tt]est accuracy:? ([\d.]+)", output)[-1])


def check_demo(venv, folder, **environment):
    output = run(venv / "bin/stoker", "demo", "--epochs", "3", cwd=folder, **environment)
    assert "1875/1875" in output
    assert last_accuracy(output) > 84
    with Image.open(folder / "stoker-demo.png") as picture:
        assert picture.convert("L").getextrema() == (0, 255)
