"""Who is using each device, and how much."""

import contextlib
import os
import pwd
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pynvml

import stoker


@dataclass(frozen=True)
class Process:
    pid: int
    user: str | None
    command: str | None
    memory_used: int | None


@dataclass
class Usage:
    """None stands for what the driver does not tell."""

    name: str
    type: str
    model: str
    memory_total: int
    memory_used: int | None = None
    load_percent: int | None = None
    processes: list[Process] = field(default_factory=list)


def _if_supported(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


@contextlib.contextmanager
def _nvml() -> Iterator[bool]:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        yield False
        return
    try:
        yield True
    finally:
        pynvml.nvmlShutdown()


def _process(pid: int, memory_used: int | None) -> Process:
    # Inside a container, the driver's pids are those of the host, and cannot be looked up.
    user = command = None
    with contextlib.suppress(OSError, KeyError):
        command = " ".join(
            Path(f"/proc/{pid}/cmdline").read_bytes().decode(errors="replace").replace("\0", " ").split()
        )
        user = pwd.getpwuid(os.stat(f"/proc/{pid}").st_uid).pw_name
    return Process(pid, user, command, memory_used)


def _add_nvidia(usage: Usage, bus_id: str) -> None:
    # By address, since NVML's numbering is not CUDA's.
    card = _if_supported(pynvml.nvmlDeviceGetHandleByPciBusId, bus_id)
    if card is None:
        return
    if memory := _if_supported(pynvml.nvmlDeviceGetMemoryInfo, card):
        usage.memory_used = memory.used
    if rates := _if_supported(pynvml.nvmlDeviceGetUtilizationRates, card):
        usage.load_percent = rates.gpu
    queries = (pynvml.nvmlDeviceGetComputeRunningProcesses, pynvml.nvmlDeviceGetGraphicsRunningProcesses)
    found = {p.pid: p.usedGpuMemory for query in queries for p in _if_supported(query, card) or []}
    usage.processes = [
        _process(pid, used) for pid, used in sorted(found.items(), key=lambda item: -(item[1] or 0))
    ]


def _add_host(usage: Usage) -> None:
    usage.load_percent = min(round(100 * os.getloadavg()[0] / (os.cpu_count() or 1)), 100)
    with contextlib.suppress(OSError):
        for line in Path("/proc/meminfo").read_text().splitlines():
            if line.startswith("MemAvailable:"):
                usage.memory_used = max(usage.memory_total - 1024 * int(line.split()[1]), 0)


def read_usage() -> list[Usage]:
    """Opens no context on any card, so it takes none of their memory."""
    usages = []
    with _nvml() as has_nvml:
        for device in stoker.devices():
            usage = Usage(device.name, "GPU" if device.is_gpu else "CPU", device.model, device.memory)
            if device.name == "cpu":
                _add_host(usage)
            elif has_nvml and device.bus_id:
                _add_nvidia(usage, device.bus_id)
            usages.append(usage)
    return usages
