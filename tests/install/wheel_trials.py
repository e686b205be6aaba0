"""What scripts/wheels left in dist/, tried as a user would. Run on x86-64 by `scripts/test wheels`."""

import gzip
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from newcomer import ROOT, check_demo, last_accuracy, run

DIST = ROOT / "dist"
OLDEST, FIRST_STABLE, NEWEST = "3.11", "3.12", "3.14"  # Keras needs h5py, which has no wheel for 3.15
TAGS = {OLDEST: "cp311-cp311", FIRST_STABLE: "cp312-abi3", NEWEST: "cp312-abi3"}
DEBIAN_DATA = Path("/usr/share/datasets/fashion-mnist")

pytestmark = pytest.mark.timeout(3600)


def wheel(arch, version):
    (path,) = DIST.glob(f"stoker-*-{TAGS[version]}-manylinux_2_28_{arch}.whl")
    return path


def python_for(arch, version, folder):
    script = 'source scripts/common.sh; python_environment "$@"'
    run("bash", "-c", script, "-", folder, arch, version, cwd=ROOT)
    return folder / "bin/run-python"


def fresh_environment(version, folder):
    python = python_for("x86_64", version, folder / "python").with_name("python")  # the launcher needs bash
    run(python, "-m", "venv", folder / "venv")
    return folder / "venv"


def without_a_compiler(venv):
    assert not any(shutil.which(name, path=venv / "bin") for name in ("c++", "cc", "cmake"))
    return {"PATH": venv / "bin"}


@pytest.fixture(scope="module", params=[OLDEST, NEWEST])
def venv(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    venv = fresh_environment(request.param, folder)
    pip = venv / "bin/pip"
    run(pip, "download", "--no-index", "--no-deps", "--find-links", DIST, "--dest", folder, "stoker")
    (chosen,) = folder.glob("stoker-*")
    assert chosen.name == wheel("x86_64", request.param).name
    run(pip, "install", chosen, **without_a_compiler(venv))
    return venv


@pytest.mark.parametrize("version", [OLDEST, FIRST_STABLE])
@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_the_wheel_is_what_its_name_says(arch, version, tmp_path):
    path = wheel(arch, version)
    verdict = " ".join(run(sys.executable, "-m", "auditwheel", "show", path).split())
    (glibc,) = re.findall(rf'consistent with the following platform tag: "manylinux_2_(\d+)_{arch}"', verdict)
    assert int(glibc) <= 28
    if version == FIRST_STABLE:
        run(sys.executable, "-m", "abi3audit", "--strict", path)

    with zipfile.ZipFile(path) as archive:
        archive.extractall(tmp_path)
    (extension,) = tmp_path.rglob("*.so*")
    dynamic = run("readelf", "--dynamic", extension)
    assert not re.search(r"libstdc\+\+|RPATH|RUNPATH", dynamic)
    assert run("nm", "--dynamic", "--defined-only", "--just-symbols", extension).split() == ["PyInit__core"]
    assert "def matmul(" in (tmp_path / "stoker/_core/ops.pyi").read_text()
    licences = {entry.name.split("-")[0] for entry in tmp_path.glob("*.dist-info/licenses/*")}
    assert licences >= {"LICENSE", "libhwy", "msgpack", "nanobind", "xbyak", "xxhash"}


def test_the_demo_runs_with_no_compiler(venv, tmp_path):
    check_demo(venv, tmp_path, **without_a_compiler(venv))


def isolated_demo(venv, folder):
    """With no network, and an empty folder in place of Debian's data sets."""
    script = f'mount -t tmpfs none {DEBIAN_DATA.parent} && exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "--net", "sh", "-c", script, "-", venv / "bin/stoker"]
    return run(*command, "demo", "--epochs", "3", cwd=folder, KERAS_HOME=folder / "keras")


def test_the_demo_draws_its_own_data_if_it_can_get_none(venv, tmp_path):
    output = isolated_demo(venv, tmp_path)
    assert "digits that Stoker draws" in output
    assert last_accuracy(output) > 80


@pytest.fixture(scope="module")
def little_data(tmp_path_factory):
    """A twentieth of Fashion-MNIST, since emulated arithmetic is a hundred times slower."""
    folder = tmp_path_factory.mktemp("data")
    for file in DEBIAN_DATA.glob("*.gz"):
        content, header = gzip.decompress(file.read_bytes()), 16 if "images" in file.name else 8
        (folder / file.name).write_bytes(gzip.compress(content[: header + (len(content) - header) // 20], 1))
    return folder


def check_emulated(python, data, folder):
    report = run(*python, "-m", "stoker", "selftest", cwd=folder)
    assert re.search(r"^\d{3,} passed, 0 failed", report, re.M), report
    demo = run(*python, "-m", "stoker", "demo", "--epochs", "1", cwd=folder, FASHION_MNIST=data)
    assert last_accuracy(demo) > 60


@pytest.mark.parametrize("venv", [NEWEST], indirect=True)
def test_a_processor_with_no_avx(venv, little_data, tmp_path):
    python = ["qemu-x86_64", "-cpu", "Nehalem", venv / "bin/python"]
    assert run(*python, "-c", "import stoker; print(*stoker.simd_targets())").split() == ["portable"]
    check_emulated(python, little_data, tmp_path)


@pytest.mark.parametrize("version", [OLDEST, FIRST_STABLE])
def test_arm_on_the_oldest_c_library(version, little_data, tmp_path):
    python = python_for("aarch64", version, tmp_path / "arm")
    about = run(python, "-c", "import os; print(os.uname().machine, os.confstr('CS_GNU_LIBC_VERSION'))")
    assert about == "aarch64 glibc 2.28\n"
    # This machine's Python installs it, and compiles the same bytecode many times faster.
    platforms = [
        f"--platform=manylinux{tag}_aarch64" for tag in ["2014", *(f"_2_{n}" for n in range(17, 29))]
    ]
    target = f"--target={tmp_path}/arm/lib/python{version}/site-packages"
    pip = fresh_environment(version, tmp_path) / "bin/pip"
    run(pip, "install", "--only-binary=:all:", *platforms, target, wheel("aarch64", version))
    check_emulated([python], little_data, tmp_path)


@pytest.mark.parametrize("version", [FIRST_STABLE, NEWEST])
def test_the_stable_abi_passes_a_slice_of_the_tests(version, tmp_path):
    venv = fresh_environment(version, tmp_path)
    tools = ["jax", "joblib", "pandas", "pytest", "pytest-timeout", "scipy"]
    run(venv / "bin/pip", "install", wheel("x86_64", version), *tools)
    # Parity, and what reads bytecode, frames or the state of threads and imports.
    names = "parity activation compat changed_models guard processes threads transforms"
    print(
        run(venv / "bin/pytest", "-q", *(f"tests/python/test_{name}.py" for name in names.split()), cwd=ROOT)
    )


def test_the_sdist_installs_with_the_systems_compiler(tmp_path):
    venv = fresh_environment(NEWEST, tmp_path)
    run(venv / "bin/pip", "install", *DIST.glob("stoker-*.tar.gz"))
    check_demo(venv, tmp_path)
