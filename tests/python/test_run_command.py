"""`stoker run`, held to what `python` does with the same script."""

import os
import signal
import subprocess
import sys

import pytest

from stoker._tools.cli import main


def launch(folder, source, *arguments, through=("-m", "stoker", "run")):
    (folder / "code").mkdir(exist_ok=True)
    (folder / "code/train.py").write_text(source)
    command = [sys.executable, *through, "code/train.py", *arguments]
    environment = {**os.environ, "KERAS_BACKEND": "jax", "STOKER_DEVICE": "cpu"}
    return subprocess.run(command, cwd=folder, env=environment, input="typed", capture_output=True, text=True)


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("", 0),
        ("sys.exit(7)", 7),
        ("sys.exit('words')", 1),
        ("(lambda: open('missing'))()", 1),
        ("def (", 1),
        ("raise KeyboardInterrupt", -signal.SIGINT),
    ],
)
def test_a_script_cannot_tell_it_from_python(ending, status, tmp_path):
    source = f"import sys\nprint(sys.argv, __name__, __file__, __spec__, sys.path, input())\n{ending}"
    arguments = ["--", "--help", "-h", "--version", "two words", ""]
    ours, pythons = launch(tmp_path, source, *arguments), launch(tmp_path, source, *arguments, through=())
    assert ours.returncode == pythons.returncode == status
    assert ours.stdout == pythons.stdout
    line = "stoker: the script never imported Keras, so Stoker used no device\n"
    assert ours.stderr == pythons.stderr + line


def test_it_overrules_the_script_and_its_workers_and_names_the_device_once(tmp_path):
    source = """
import multiprocessing, os, sys
os.environ["KERAS_BACKEND"] = "tensorflow"
import keras, numpy as np

def train():
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.ones((4, 2)), np.ones(4), epochs=2, verbose=0)
    model.predict(np.ones((4, 2)), verbose=0)
    print(keras.backend.backend(), file=sys.stderr)

if __name__ == "__main__":
    train()
    multiprocessing.get_context("spawn").Process(target=train).start()
"""
    result = launch(tmp_path, source)
    assert (result.returncode, result.stderr) == (0, "stoker: running on cpu\nstoker\nstoker\n")


def test_profile_overrules_the_script_too(tmp_path):
    source = (
        "import os\nos.environ['KERAS_BACKEND'] = 'tensorflow'\nimport keras\nprint(keras.config.backend())"
    )
    assert launch(tmp_path, source, through=("-m", "stoker", "profile")).stdout.startswith("stoker\n")


@pytest.mark.parametrize(("arguments", "words"), [([], "name a script"), (["no.py"], "no script no.py")])
def test_mistakes(arguments, words, capsys):
    assert main(["run", *arguments]) == 1
    assert words in capsys.readouterr().err
