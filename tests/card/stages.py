"""The cases of each stage."""

import importlib.util
import os
import pickle
import shutil
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import families
import keras
import large_work
import numpy as np
from card import memory
from card.runner import Case, UnavailableError
from parity import compare, layers, runs

import stoker as sk
from stoker._tools.bench.workloads import WORKLOADS
from stoker._tools.selftest.op_cases import CASES
from stoker._tools.selftest.op_check import check_compiled
from stoker._tools.selftest.training import CHECKS


def _command(*arguments):
    subprocess.run([sys.executable, "-m", "stoker", *arguments], check=True)


def _workload(name, steps):
    keras.utils.set_random_seed(0)
    return WORKLOADS[name]().first(steps)


def _first_fit():
    workload = _workload("mlp", 100)
    losses = [workload.fit() for _ in range(2)]
    print(f"losses {losses[0]:.3f} and {losses[1]:.3f} on {workload.model.weights[0].value.device}")
    assert losses[1] < 0.7 < losses[0]


def _is_chosen_unasked(device):
    del os.environ["STOKER_DEVICE"]
    assert sk.settings().device == device, sk.settings()


def first(device):
    """doctor, the list of devices, and a first fit"""
    yield Case("doctor", partial(_command, "doctor"), reports=True)
    yield Case("devices", partial(_command, "devices"), reports=True)
    yield Case("a first fit", _first_fit, reports=True)
    if device == "cuda:0":
        yield Case("the card passes its self-check and is chosen", partial(_is_chosen_unasked, device))


def _quietly(check, *arguments):
    """A library or a kernel that fails its trial only warns."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", sk.PerformanceWarning)
        check(*arguments)
    assert not caught, [str(warning.message) for warning in caught]


def ops(device):
    """each family of kernels, large work in each precision, and the op table"""
    for name in families.FAMILIES:
        yield Case(f"family: {name}", partial(families.check, name))
    for name in large_work.WORK:
        for precision in large_work.PRECISIONS:
            yield Case(f"large {name} in {precision}", partial(_quietly, large_work.check, name, precision))
    for case in CASES:
        yield Case(case.name, partial(check_compiled, case))
    for case in CASES[::9]:
        yield Case(f"{case.name} in float64", partial(check_compiled, case, "float64"))


def _against_jax(check, name):
    backend, on_jax = pickle.loads(Path(os.environ["PARITY_ON_JAX"]).read_bytes())
    assert backend == "jax"
    check(name, on_jax)


def _against_the_cpu(compute, assert_close):
    found = compute()
    with sk.device("cpu"):
        assert_close(found, compute())


def _two_short_epochs(name):
    workload = _workload(name, 2)
    return [workload.fit(), workload.fit()]


def parity(device):
    """trainings against JAX's, and every workload and trainable layer against the CPU"""
    for name, check in CHECKS.items():
        yield Case(name, check)
    for name in runs.OPTIMIZERS:
        yield Case(
            f"fifty steps of {name}", partial(_against_jax, compare.check_fifty_steps, name), reports=True
        )
    for name in runs.VARIANTS:
        yield Case(name, partial(_against_jax, compare.check_variant, name))
    # Adam gives a whole step to a gradient that is only rounding, so the later loss differs by more.
    same_losses = partial(np.testing.assert_allclose, rtol=2e-3)
    for name in WORKLOADS:
        losses = partial(_two_short_epochs, name)
        yield Case(f"workload: {name}", partial(_against_the_cpu, losses, same_losses))
    for name in layers.LAYERS:
        gradients = partial(layers.output_and_gradients, name)
        yield Case(f"layer: {name}", partial(_against_the_cpu, gradients, layers.assert_close))


_READS_OUT_OF_BOUNDS = """
import stoker as sk
body = "{ y[0] = x[1LL << 34]; }"
cuda = "__global__ void stray(const float* x, float* y, long long n)" + body
opencl = "__kernel void stray(__global const float* x, __global float* y, long n)" + body
sk.kernel("stray", cuda=cuda, opencl=opencl)(sk.ones(1)).numpy()
"""


def _findings(tool, code):
    """What the tool has to say against `code`: nothing, if it is clean."""
    if tool == "oclgrind":
        command = [tool, "--data-races", "--uniform-writes", "--build-options", "-cl-opt-disable"]
        os.environ["STOKER_DEVICE"] = "opencl:0"
    else:
        command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    if not shutil.which(command[0]):
        raise UnavailableError(f"{command[0]} is not on the path.")
    result = subprocess.run([*command, sys.executable, "-c", code], capture_output=True, text=True)
    is_clean = result.returncode == 0 and not (tool == "oclgrind" and result.stderr)
    return "" if is_clean else f"status {result.returncode}\n{result.stdout}{result.stderr}"


def _finds_a_planted_fault(tool):
    findings = _findings(tool, _READS_OUT_OF_BOUNDS)
    assert "Invalid" in findings, f"{tool} does not see the kernels here. {findings}"


def _is_clean(tool, call):
    findings = _findings(tool, f"import families, large_work; {call}")
    assert not findings, findings


def sanitizer(device):
    """each family of kernels and a training under compute-sanitizer, or for OpenCL under oclgrind"""
    tools = ["memcheck", "racecheck", "synccheck"] if device.startswith("cuda") else ["oclgrind"]
    yield Case(f"{tools[0]} finds a planted fault", partial(_finds_a_planted_fault, tools[0]))
    for tool in tools:
        yield Case(f"{tool}: training", partial(_is_clean, tool, "families.train_a_little()"), 240)
        for name in families.FAMILIES:
            yield Case(f"{tool}: {name}", partial(_is_clean, tool, f"families.check({name!r})"))
    # oclgrind would take many minutes over most of these.
    own = large_work.OWN_WORK | large_work.OWN_ATTENTION | large_work.RECURRENCES
    for tool in tools if device.startswith("cuda") else []:
        for name in own:
            yield Case(f"{tool}: {name}", partial(_is_clean, tool, f"large_work.check({name!r}, 'tf32')"))


def _bench(name):
    peers = [peer for peer in ("jax", "torch") if importlib.util.find_spec(peer)]
    _command("bench", name, "--rounds", "3", "--peers", *peers)
    if not peers:
        raise UnavailableError("Neither JAX nor PyTorch is installed, so Stoker was timed alone.")


def speed(device):
    """`stoker bench` beside Keras on JAX and PyTorch, for as many workloads as there is time for"""
    for name in WORKLOADS:
        yield Case(name, partial(_bench, name), 240, reports=True)


def _time_on_more_threads(name):
    counts = [count for count in (1, 2, 4, 8, 16) if count <= len(os.sched_getaffinity(0))]
    sk.configure(device="cpu")
    times, losses = {count: [] for count in counts}, set()
    workloads = {}
    for count in counts:
        sk.configure(threads=count)
        workloads[count] = _workload(name, 400 if name in ("mlp", "tabular") else 5)
        losses.add(workloads[count].fit())
    for count in counts * 3:  # in turns, so that a slow spell falls on all alike
        sk.configure(threads=count)
        workloads[count].fit()  # which compiles for that many threads
        start = time.perf_counter()
        workloads[count].fit()
        times[count].append((time.perf_counter() - start) / workloads[count].steps)
    alone, *others = (statistics.median(times[count]) for count in counts)
    gains = [f"{alone / step:.2f}x on {count}" for count, step in zip(counts[1:], others, strict=True)]
    print(f"{alone * 1e3:.3f} ms a step on one thread", *gains, sep=", ")
    assert len(losses) == 1, f"the loss depends on the number of threads: {losses}"


def scaling(device):
    """each workload on 1 to 16 threads of the CPU, with the same loss"""
    for name in WORKLOADS:
        yield Case(name, partial(_time_on_more_threads, name), reports=True)


class Stage(NamedTuple):
    cases: Callable
    minutes: float
    is_timed: bool = False


STAGES = {
    "first": Stage(first, 2),
    "ops": Stage(ops, 5),
    "parity": Stage(parity, 4),
    "sanitizer": Stage(sanitizer, 4),
    "speed": Stage(speed, 7.5, is_timed=True),
    "memory": Stage(memory.cases, 2),
    "scaling": Stage(scaling, 4, is_timed=True),
}
