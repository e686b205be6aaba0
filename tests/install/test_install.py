"""Stoker as a newcomer gets it: outside the checkout, with no other backend. Run by scripts/test."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|pthread|gcc_s|stdc\+\+)\.so|ld-linux")


def run(*command, cwd=None, **environment):
    result = subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, "STOKER_DEVICE": "cpu", **environment},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def environment_with(requirement, folder):
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", requirement)
    return folder / "venv"


def keras_in(venv):
    return run(
        venv / "bin/python", "-c", "import keras; print(keras.__version__)", KERAS_BACKEND="stoker"
    ).strip()


def last_accuracy(output):
    return float(re.findall(r"[Tt]est accuracy:? ([\d.]+)", output)[-1])


def check_demo(venv, folder):
    output = run(venv / "bin/stoker", "demo", "--epochs", "3", cwd=folder)
    assert "1875/1875" in output
    assert last_accuracy(output) > 84
    with Image.open(folder / "stoker-demo.png") as picture:
        assert picture.convert("L").getextrema() == (0, 255)


@pytest.fixture(scope="module")
def wheel():
    (path,) = (ROOT / "build/wheel").glob("*.whl")
    return path


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return environment_with(wheel, tmp_path_factory.mktemp("wheel"))


def test_the_wheel_runs_the_demo(from_wheel, tmp_path):
    check_demo(from_wheel, tmp_path)


def test_a_fresh_install_gets_the_newest_keras(from_wheel):
    newest = run(from_wheel / "bin/pip", "index", "versions", "keras").splitlines()[0]
    assert newest == f"keras ({keras_in(from_wheel)})"


def test_installing_leaves_an_older_keras_as_it_is(wheel, tmp_path):
    venv = environment_with("keras==3.13.2", tmp_path)
    before = set(run(venv / "bin/pip", "freeze").splitlines())
    run(venv / "bin/pip", "install", wheel)
    assert before < set(run(venv / "bin/pip", "freeze").splitlines())
    assert keras_in(venv) == "3.13.2"


def test_the_wheel_is_whole(from_wheel):
    (package,) = from_wheel.glob("lib/*/site-packages/stoker")
    (extension,) = package.glob("_core*.so")
    needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", extension))
    assert needed
    assert [name for name in needed if not SYSTEM_LIBRARIES.match(name)] == []
    assert (package / "py.typed").exists()
    assert "def matmul(" in (package / "_core/ops.pyi").read_text()
    assert "Apache License" in next(package.parent.glob("stoker-*/licenses/LICENSE")).read_text()


def test_a_plain_keras_script_trains_with_no_other_backend_and_its_file_opens_under_jax(from_wheel, tmp_path):
    installed = run(from_wheel / "bin/pip", "freeze").lower()
    assert not re.search("tensorflow|jax|torch", installed)
    output = run(
        from_wheel / "bin/python", ROOT / "examples/fashion_mnist.py", cwd=tmp_path, KERAS_BACKEND="stoker"
    )
    assert last_accuracy(output) >= 0.87
    reopen = (
        "import keras; from stoker._tools.fashion_mnist import load; x, y = load()[1];"
        "print(keras.saving.load_model('fashion_mnist.keras').evaluate(x / 255, y, verbose=0)[1])"
    )
    on_jax = float(run(sys.executable, "-c", reopen, cwd=tmp_path, KERAS_BACKEND="jax"))
    assert on_jax == pytest.approx(last_accuracy(output), abs=3e-4)


@pytest.mark.slow
def test_pip_installs_from_a_git_url(tmp_path):
    # A repository of the working tree, so that what is not yet committed is tested too.
    clone = tmp_path / "clone"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "Copy"],
    ):
        run("git", *command, cwd=clone)
    check_demo(environment_with(f"git+{clone.as_uri()}", tmp_path), tmp_path)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("version", ["3.12", "3.13"])
def test_a_newer_python_builds_it_and_passes_a_slice(version, tmp_path):
    uv, venv = [sys.executable, "-m", "uv"], tmp_path / "venv"
    run(*uv, "venv", "--python", version, venv)  # which fetches that Python if the machine lacks it
    run(
        *uv,
        "build",
        "--wheel",
        "--python",
        venv,
        "--out-dir",
        tmp_path,
        f"-Cbuild-dir=build/py{version}",
        ROOT,
    )
    tools = [
        "jax",
        "pandas",
        "pytest",
        "pytest-timeout",
        "scipy",
        "-c",
        ROOT / "scripts/requirements-test.txt",
    ]
    run(*uv, "pip", "install", "--python", venv, *tmp_path.glob("*.whl"), *tools)
    # Parity, and what reads bytecode, frames or the state of threads and imports.
    names = (
        "parity",
        "activation",
        "compat",
        "changed_models",
        "guard",
        "processes",
        "threads",
        "transforms",
    )
    print(run(venv / "bin/pytest", "-q", *(f"tests/python/test_{name}.py" for name in names), cwd=ROOT))


def test_the_cmake_package_builds_the_cpp_example(tmp_path):
    run("cmake", "--install", ROOT / "build/release", "--component", "cpp", "--prefix", tmp_path / "prefix")
    shutil.copytree(ROOT / "examples/cpp", tmp_path / "source")
    run("cmake", "-S", "source", "-B", "build", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert last_accuracy(run(tmp_path / "build/fashion_mnist", "3")) > 0.84
