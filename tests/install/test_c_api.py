"""The installed C library, with the examples built by CMake and by pkg-config."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

os.environ.update(KERAS_BACKEND="stoker", STOKER_DEVICE="cpu")

import keras
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]


def run(*command, rows=(), **environment):
    lines = "".join(",".join(f"{number:.9g}" for number in row) + "\n" for row in rows)
    result = subprocess.run(
        command, input=lines, env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", ROOT / "build/release", "--component", "cpp", "--prefix", folder)
    return folder


def regression():
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(16, "relu"), keras.layers.BatchNormalization(), keras.layers.Dropout(0.2)]
    model = keras.Sequential([keras.Input((5,)), *hidden, keras.layers.Dense(2)])
    model.compile("adam", "mse", metrics=["mae"])
    return model, np.random.default_rng(0).normal(size=(70, 7)).astype("float32")


def test_the_library_shows_only_its_api_and_needs_no_python(prefix):
    (library,) = prefix.rglob("libstoker_serve.so")
    names = [line.split()[-1] for line in run("nm", "-D", "--defined-only", library).splitlines()]
    assert len(names) == 7
    assert all(name.startswith("stoker_") for name in names)
    assert "python" not in run("readelf", "-d", library)


def test_pkg_config_builds_a_server(prefix, tmp_path):
    (found,) = prefix.rglob("stoker-serve.pc")
    flags = run("pkg-config", "--cflags", "--libs", "stoker-serve", PKG_CONFIG_PATH=str(found.parent))
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    run("cc", *strict, ROOT / "examples/c/serve.c", *shlex.split(flags), "-o", tmp_path / "serve")
    model, rows = regression()
    model.export(tmp_path / "m.stoker")
    printed = run(
        tmp_path / "serve", tmp_path / "m.stoker", rows=rows[:, :5], LD_LIBRARY_PATH=str(found.parents[1])
    )
    expected = model.predict(rows[:, :5], batch_size=1, verbose=0)
    np.testing.assert_array_equal(np.loadtxt(printed.splitlines(), "float32"), expected)


def test_cmake_builds_a_program_that_trains_to_keras_bits(prefix, tmp_path):
    shutil.copytree(ROOT / "examples/c", tmp_path / "source")
    run("cmake", "-S", tmp_path / "source", "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    model, rows = regression()
    model.export(tmp_path / "m.stoker", training=True)
    printed = run(tmp_path / "build/fine_tune", tmp_path / "m.stoker", tmp_path / "tuned.stoker", rows=rows)
    losses = [model.train_on_batch(part[:, :5], part[:, 5:])[0] for part in np.split(rows, [32, 64])]
    np.testing.assert_array_equal(np.float32(printed.split()[1::2]), np.float32(losses))
    tuned = regression()[0]
    tuned.load_weights(tmp_path / "tuned.stoker")
    np.testing.assert_equal(tuned.get_weights(), model.get_weights())
