"""Finding, naming and choosing devices, and the cache of their kernels."""

import json
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import keras
import pynvml
import pytest
import stand_in

import stoker as sk
from stoker._tools.cli import main

CHOSEN = "import stoker as sk; x = sk.ones(100) * 2; print(x.device, x.numpy().sum(), sk.is_gpu_available())"
COMMAND = "import sys; from stoker._tools.cli import main; sys.exit(main({}))"
DOCTOR = COMMAND.format(["doctor"])
PRESENT = "cpu, cuda:0, cuda:1, cuda:2, opencl:0, opencl:1, opencl:2"


def test_the_list_and_the_default():
    assert ", ".join(map(str, sk.devices())) == PRESENT
    assert [device.is_gpu for device in sk.devices()] == [False] + [True] * 3 + [False] * 3
    assert sk.is_gpu_available()
    assert sk.array([1]).device == sk.settings().device == "cuda:0"


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("gpu:1", "cuda:1"),
        ("/gpu:1", "cuda:1"),
        ("/device:GPU:1", "cuda:1"),
        ("cuda", "cuda:0"),
        ("/CPU:0", "cpu"),
        ("OpenCL:1", "opencl:1"),
    ],
)
def test_spellings(spelling, name):
    with sk.device(spelling):
        assert sk.array([1]).device == name
    with keras.device(spelling):
        assert keras.Variable([1.0]).value.device == name
    assert sk.array([1, 2]).to(spelling).device == name


@pytest.mark.parametrize("name", ["cuda:3", "gpu:7", "tpu:0", "cuda:x", "cpu:1", "gpu:-1"])
def test_a_missing_device_is_an_error_that_lists_those_present(name):
    with (
        pytest.raises(ValueError, match=f"no device '{name}'. Present: {PRESENT}"),
        sk.device(name),
    ):
        pass


def test_scopes_nest_and_belong_to_their_thread():
    seen = []
    with sk.device(sk.devices()[2]):
        with sk.device("cpu"):
            thread = threading.Thread(target=lambda: seen.append(sk.array(1).device))
            thread.start()
            thread.join()
        seen.append(sk.array(1).device)
    assert seen == ["cuda:0", "cuda:1"]


def test_mixing_devices_names_both_and_to_brings_them_together():
    a, b = sk.array([1.0, 2]), sk.array([3.0, 4]).to("opencl:1")
    with pytest.raises(ValueError, match="arrays on cuda:0 and on opencl:1"):
        a + b
    total = a.to(b.device) + b + [1, 1]
    assert (total.device, total.tolist()) == ("opencl:1", [5, 7])
    assert sk.compile(lambda x: x * 2)(b).device == "opencl:1"


def test_importing_touches_no_gpu_and_listing_opens_no_context():
    code = """
    import ctypes, keras, stoker as sk
    sk.configure(threads=1, memory_limit="50%")
    print(any(name in open("/proc/self/maps").read() for name in ("libcuda", "libnvrtc", "libOpenCL")))
    sk.devices(), sk.is_gpu_available(), sk.synchronize(), sk.memory.release(), sk.memory.stats("cuda:0")
    contexts = lambda: ctypes.CDLL("libcuda.so.1").stand_in_count(b"contexts")
    print(contexts())
    with sk.device("cuda:1"):
        sk.ones(9)
    print(contexts())
    """
    assert stand_in.run_with(code).stdout.split() == ["False", "0", "1"]


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"STOKER_DEVICE": "/gpu:1"}, "cuda:1 200.0 True"),
        ({"STOKER_DEVICE": "opencl:1"}, "opencl:1 200.0 True"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "cpu 200.0 False"),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, "cpu 200.0 False"),
        ({"CUDA_VISIBLE_DEVICES": "1", "STAND_IN_CARDS": "37,75"}, "cuda:0 200.0 True"),
        ({"STAND_IN_CARDS": "990"}, "cuda:0 200.0 True"),  # newer than NVRTC, so through PTX
        ({"STAND_IN_CARDS": "37"}, "cpu 200.0 False"),
        ({"STAND_IN_CARDS": ""}, "cpu 200.0 False"),
    ],
)
def test_what_is_chosen(environment, expected):
    result = stand_in.run_with(CHOSEN, **environment)
    assert (result.stdout.strip(), result.stderr) == (expected, "")


# Has PoCL's processors call themselves GPUs.
AS_GPU = """
#include <dlfcn.h>
int clGetDeviceInfo(void* device, unsigned query, unsigned long size, void* value, unsigned long* used) {
  int (*real)(void*, unsigned, unsigned long, void*, unsigned long*) = dlsym(RTLD_NEXT, "clGetDeviceInfo");
  const int result = real(device, query, size, value, used);
  if (query == 0x1000) *(unsigned long*)value = 4;
  return result;
}
"""


@pytest.mark.parametrize(
    ("cards", "expected", "lacks_nvrtc"),
    [("37", "opencl:0", False), ("90", "cuda:0", False), ("61", "opencl:0", True)],
)
def test_an_opencl_gpu_is_chosen_only_when_cuda_has_no_usable_card(cards, expected, lacks_nvrtc, tmp_path):
    command = ["gcc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-xc", "-", "-o", tmp_path / "as_gpu.so"]
    subprocess.run(command, input=AS_GPU, text=True, check=True)
    preloads = f"{tmp_path / 'as_gpu.so'} libOpenCL.so.1"
    options = {
        "LD_PRELOAD": preloads,
        "POCL_EXTRA_BUILD_FLAGS": "-cl-opt-disable",
        "STOKER_CACHE_DIR": str(tmp_path),
    }
    result = stand_in.run_with(CHOSEN, STAND_IN_CARDS=cards, **options)
    assert result.stdout == f"{expected} 200.0 True\n"
    assert (
        "Stoker uses opencl:0 instead. Remedy: pip install 'stoker[cuda12]'" in result.stderr
    ) == lacks_nvrtc


@pytest.mark.parametrize(
    ("fault", "words"),
    [("arithmetic:0:0", "in place of"), ("kernel:700:0", "CUDA_ERROR_ILLEGAL_ADDRESS")],
)
def test_a_card_that_fails_its_self_check_is_passed_over_aloud(fault, words, tmp_path):
    result = stand_in.run_with(
        CHOSEN, STAND_IN_CARDS="90", STAND_IN_FAIL=fault, STOKER_CACHE_DIR=str(tmp_path)
    )
    assert result.stdout.startswith("cpu 200.0")
    assert "PerformanceWarning: cuda:0 (Stand-in sm_90) failed its self-check" in result.stderr
    assert words in result.stderr
    assert "Stoker uses the CPU instead" in result.stderr


def test_the_self_check_runs_once_for_a_card_and_driver(tmp_path):
    code = """
    import ctypes, stoker
    stoker.settings()
    print(ctypes.CDLL("libcuda.so.1").stand_in_count(b"kernels run") > 0)
    """
    runs = [
        stand_in.run_with(code, STOKER_CACHE_DIR=str(tmp_path), STAND_IN_DRIVER=version)
        for version in ("13000", "13000", "13010")
    ]
    assert [run.stdout.strip() for run in runs] == ["True", "False", "True"]


@pytest.mark.parametrize(
    ("environment", "status", "phrases"),
    [
        (
            {},
            0,
            [
                "cuda:1 (Stand-in sm_90, compute capability 9.0) is usable",
                "use cuBLAS",
                "use cuDNN",
                "uses cuda:0",
            ],
        ),
        (
            {"STAND_IN_DRIVER": "11040"},
            1,
            ["driver is too old. It has CUDA 11.4", "version 525 or newer", "uses cpu"],
        ),
        (
            {"STAND_IN_DRIVER": "12040"},
            1,
            ["libnvrtc.so.12 was not found", "nvidia/cuda_nvrtc/lib", "pip install 'stoker[cuda12]'"],
        ),
        ({"STAND_IN_CARDS": "61"}, 1, ["needs NVRTC", "pip install 'stoker[cuda12]'"]),
        (
            {"STAND_IN_CARDS": "37", "STAND_IN_DRIVER": "11040"},
            0,
            ["too old for CUDA 12. It runs through OpenCL"],
        ),
        ({"CUDA_VISIBLE_DEVICES": ""}, 0, ["CUDA_VISIBLE_DEVICES='' hides", "unset CUDA_VISIBLE_DEVICES"]),
        ({"STAND_IN_FAIL": "cuInit:803:0"}, 1, ["CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "Restart the machine"]),
        ({"STOKER_DEVICE": "cuda:5"}, 1, ["STOKER_DEVICE: there is no device 'cuda:5'"]),
    ],
)
def test_doctor(environment, status, phrases):
    result = stand_in.run_with(DOCTOR, check=False, **environment)
    said = " ".join(result.stdout.split())
    assert (result.returncode, [phrase for phrase in phrases if phrase not in said]) == (status, []), said


def test_nvidias_wheels_are_found(tmp_path):
    # CUDA 12's layout, since a toolkit on this machine could supply 13.
    for package, name in (("cuda_nvrtc", "nvrtc"), ("cublas", "cublasLt")):
        folder = tmp_path / "nvidia" / package / "lib"
        folder.mkdir(parents=True)
        (folder / f"lib{name}.so.12").symlink_to(stand_in.BUILD / name / stand_in.LIBRARIES[name])
    result = stand_in.run_with(DOCTOR, libraries=["cuda"], STAND_IN_DRIVER="12040", PYTHONPATH=str(tmp_path))
    assert f"{tmp_path}/nvidia/cuda_nvrtc/lib/libnvrtc.so.12" in result.stdout
    assert f"{tmp_path}/nvidia/cublas/lib/libcublasLt.so.12" in result.stdout

    (tmp_path / "nvidia/cublas/lib/libcublasLt.so.12").unlink()
    code = "import stoker as sk; print((sk.ones((512, 512)) @ sk.ones((512, 512))).numpy().min())"
    result = stand_in.run_with(code, libraries=["cuda"], STAND_IN_DRIVER="12040", PYTHONPATH=str(tmp_path))
    assert result.stdout == "512.0\n"
    assert "large matrix products run slower without cuBLAS" in result.stderr


def test_kernels_are_cached_on_disk_for_concurrent_processes_and_damage_is_mended(tmp_path):
    cache, log = tmp_path / "cache", tmp_path / "log"

    def compilations(processes=1):
        log.unlink(missing_ok=True)
        options = {
            "STOKER_DEVICE": "cuda:0",
            "STOKER_CACHE_DIR": str(cache),
            "STAND_IN_COMPILE_LOG": str(log),
        }
        outputs = []
        threads = [
            threading.Thread(target=lambda: outputs.append(stand_in.run_with(CHOSEN, **options).stdout))
            for _ in range(processes)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert outputs == ["cuda:0 200.0 True\n"] * processes
        return len(stand_in.compilations(log))

    assert compilations(4) >= 2
    assert compilations() == 0
    first, second = cache.iterdir()
    first.write_bytes(first.read_bytes()[:-9])
    second.write_bytes(second.read_bytes()[:-9] + b"corrupted")
    assert compilations() == 2
    first.write_bytes(b"")
    assert compilations() == 1
    assert compilations() == 0


def test_opencl_kernels_come_back_from_the_cache(tmp_path):
    def stamps():
        assert stand_in.run_with(
            CHOSEN, STOKER_DEVICE="opencl:0", STOKER_CACHE_DIR=str(tmp_path)
        ).stdout.startswith("opencl:0 200.0")
        return {entry.name: entry.stat().st_ino for entry in tmp_path.iterdir()}

    assert stamps() == stamps() != {}


def test_the_cache_drops_what_was_used_longest_ago_and_nothing_else(tmp_path):
    options = {"STOKER_DEVICE": "opencl:0", "STOKER_CACHE_DIR": str(tmp_path)}
    stand_in.run_with(CHOSEN, **options)
    used = list(tmp_path.iterdir())
    for path in used:
        os.utime(path, (0, 0))
    for age, name in enumerate(["new.entry", "old.entry", "notes.txt"]):
        with open(tmp_path / name, "wb") as file:
            file.truncate(300 << 20)
        os.utime(tmp_path / name, (0, 1000 - age))
    stand_in.run_with(CHOSEN + "\nsk.tanh(sk.array([1.0, 2.0])).numpy()", **options)
    assert all(path.exists() for path in [*used, tmp_path / "new.entry", tmp_path / "notes.txt"])
    assert not (tmp_path / "old.entry").exists()


def test_a_cache_that_cannot_be_written_costs_one_warning():
    result = stand_in.run_with(CHOSEN, STOKER_CACHE_DIR="/dev/null/cache")
    assert (result.stdout, result.stderr.count("cannot write to /dev/null/cache")) == (
        "cuda:0 200.0 True\n",
        1,
    )


def test_a_forked_child_gets_a_clear_error():
    code = """
    import os, stoker as sk
    sk.ones(9).numpy()
    if os.fork() == 0:
        try:
            sk.ones(9).numpy()
        except RuntimeError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
    """
    assert "cuda:0 cannot be used in a process forked" in stand_in.run_with(code).stdout


@pytest.fixture
def nvml(monkeypatch):
    """This process holds 2 GiB of the second card, and one that cannot be seen holds an unknown amount."""

    def unsupported(card):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    processes = [
        SimpleNamespace(pid=2**22 + 1, usedGpuMemory=None),
        SimpleNamespace(pid=os.getpid(), usedGpuMemory=2 << 30),
    ]
    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetHandleByPciBusId": {
            "0000:01:00.0": 0,
            "0000:02:00.0": 1,
            "0000:03:00.0": 0,
        }.__getitem__,
        "nvmlDeviceGetMemoryInfo": lambda card: SimpleNamespace(used=card * (3 << 30)),
        "nvmlDeviceGetUtilizationRates": lambda card: SimpleNamespace(gpu=card * 97),
        "nvmlDeviceGetComputeRunningProcesses": lambda card: processes * card,
        "nvmlDeviceGetGraphicsRunningProcesses": unsupported,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)


def test_the_devices_command_shows_who_uses_each_card(nvml, capsys):
    assert main(["devices", "--json"]) == 0
    idle, busy = json.loads(capsys.readouterr().out)[1:3]
    assert (idle["name"], idle["type"], idle["load_percent"], idle["processes"]) == ("cuda:0", "GPU", 0, [])
    assert (busy["memory_used"], busy["load_percent"]) == (3 << 30, 97)
    assert [(p["pid"], p["memory_used"], p["user"] is None) for p in busy["processes"]] == [
        (os.getpid(), 2 << 30, False),
        (2**22 + 1, None, True),
    ]
    main(["devices"])
    assert f"cuda:1 GPU 3.0 / 1.0 97% Stand-in sm_90 pid {os.getpid()} 2.0" in " ".join(
        capsys.readouterr().out.split()
    )


def test_watch_keeps_looking():
    with subprocess.Popen(
        [sys.executable, "-m", "stoker", "devices", "--watch", "--json"], stdout=subprocess.PIPE
    ) as process:
        looks = [json.loads(process.stdout.readline()) for _ in range(2)]
        process.terminate()
    assert [look[0]["name"] for look in looks] == ["cpu", "cpu"]


def test_selftest_passes_on_a_good_card_and_fails_on_a_bad_one():
    code = COMMAND.format(["selftest", "--device", "cuda:1", "--match", "dense"])
    assert stand_in.run_with(code).stdout.endswith("1 passed, 0 failed\n")
    result = stand_in.run_with(code, check=False, STAND_IN_FAIL="arithmetic:0:0")
    assert (result.returncode, result.stdout.splitlines()[-1]) == (1, "0 passed, 1 failed")
