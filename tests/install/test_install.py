"""Stoker as a newcomer gets it: outside the checkout, with no other backend. Run by scripts/test."""

import re
import shutil
import sys

import pytest
from newcomer import ROOT, attempt, check_demo, last_accuracy, run

SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|pthread|gcc_s|stdc\+\+)\.so|ld-linux")


def environment_with(requirement, folder):
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", requirement)
    return folder / "venv"


def keras_in(venv):
    return run(
        venv / "bin/python", "-c", "import keras; print(keras.__version__)", KERAS_BACKEND="stoker"
    ).strip()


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


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.tar.gz"))


def failed_build(sdist, *defines, **environment):
    settings = [f"--config-settings=cmake.define.{define}" for define in defines]
    pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    result = attempt(*pip, *settings, sdist, cwd=sdist.parent, **environment)
    output = " ".join((result.stdout + result.stderr).split())
    assert result.returncode != 0
    assert "Building CXX" not in output
    return output


def script(path, line):
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
    return path


def test_with_no_compiler_the_sdist_says_what_to_install(sdist, tmp_path):
    for tool in ("cmake", "ninja", "uname"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    assert "apt-get install g++ python3-dev" in failed_build(sdist, PATH=tmp_path, CXX="c++")


def test_one_attempt_names_every_missing_library(sdist, tmp_path):
    git = script(tmp_path / "git", f'echo "$1" >>{tmp_path}/calls; exit 1')
    hidden = ["CMAKE_FIND_ROOT_PATH=/nowhere", "CMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    output = failed_build(sdist, *hidden, f"GIT_EXECUTABLE={git}")
    for package in ("libhwy-dev", "libmsgpack-cxx-dev", "libxxhash-dev"):
        assert f"apt-get install {package})" in output
    assert (tmp_path / "calls").read_text().count("clone") == 1


def test_an_old_compiler_is_refused_at_once(sdist, tmp_path):
    old = script(tmp_path / "old", 'exec c++ "$@" -std=c++17')
    assert "lacks parts of C++20" in failed_build(sdist, CXX=old)


def test_the_cmake_package_builds_the_cpp_example(tmp_path):
    run("cmake", "--install", ROOT / "build/release", "--component", "cpp", "--prefix", tmp_path / "prefix")
    shutil.copytree(ROOT / "examples/cpp", tmp_path / "source")
    run("cmake", "-S", "source", "-B", "build", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert last_accuracy(run(tmp_path / "build/fashion_mnist", "3")) > 0.84
