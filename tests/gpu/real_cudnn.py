"""As a script: asks NVIDIA's own cuDNN, which needs no card for this, about the stand-in's log of graphs.

For each card and graph, it prints the workspace of the first kernel that cuDNN suggests, or null.
"""

import ctypes
import json
import re
import sys
from pathlib import Path

HEADER = Path(__file__).resolve().parents[2] / "build/nvidia/nvidia/cudnn/include/cudnn_graph.h"
NUMBERS = {name: int(number) for name, number in re.findall(r"CUDNN_(\w+)\s+= (\d+)", HEADER.read_text())}
NODE, BOOLEAN, CHAR, INT64 = (
    NUMBERS[f"TYPE_{name}"] for name in ("BACKEND_DESCRIPTOR", "BOOLEAN", "CHAR", "INT64")
)
C_TYPES = {NODE: ctypes.c_void_p, BOOLEAN: ctypes.c_bool, CHAR: ctypes.c_char, INT64: ctypes.c_int64}
cudnn = ctypes.CDLL("libcudnn.so.9")


def create(kind):
    handle = ctypes.c_void_p()
    assert cudnn.cudnnBackendCreateDescriptor(kind, ctypes.byref(handle)) == 0
    return handle


def build(node, built):
    """Equal descriptors are one, as they were when they were logged."""
    if str(node) not in built:
        kind, settings = node
        handle = built[str(node)] = create(kind)
        for attribute, value_type, given in settings:
            values = [build(value, built) if value_type == NODE else value for value in given]
            array = (C_TYPES.get(value_type, ctypes.c_int) * len(values))(*values)
            count = ctypes.c_int64(len(values))
            assert cudnn.cudnnBackendSetAttribute(handle, attribute, value_type, count, array) == 0, attribute
        assert cudnn.cudnnBackendFinalize(handle) == 0, kind
    return built[str(node)]


def node(kind, **settings):
    listed = [(NUMBERS[f"ATTR_{kind}_{name}"], *setting) for name, setting in settings.items()]
    return NUMBERS[f"BACKEND_{kind}_DESCRIPTOR"], listed


def first(handle, attribute, value_type, room):
    array, count = (C_TYPES[value_type] * 1)(room), ctypes.c_int64()
    arguments = NUMBERS[f"ATTR_{attribute}"], value_type, ctypes.c_int64(1), ctypes.byref(count), array
    assert cudnn.cudnnBackendGetAttribute(handle, *arguments) == 0
    return array[0] if count.value else None


def card(capability):
    properties = {
        "deviceVer": 10 * capability,
        "driverVer": 13000,
        "cudaDeviceId": 0,
        "pciDeviceId": 0,
        "deviceName": f"sm_{capability}",
        "isTccDriver": 0,
        "multiProcessorCount": 108,
        "smCountOrigin": 0,
        "warpSize": 32,
        "maxGridSize": [2**31 - 1, 65535, 65535],
        "maxBlockSize": [1024, 1024, 64],
        "maxThreadsPerBlock": 1024,
        "maxThreadsPerSM": 2048,
        "maxCtasPerSM": 32,
        "regsPerBlock": 65536,
        "maxRegistersPerSM": 65536,
        "maxSharedMemoryPerBlock": 48 << 10,
        "maxSharedMemoryPerBlockOptin": {80: 163, 90: 227, 100: 227}.get(capability, 99) << 10,
        "reservedSharedMemoryPerBlock": 1024,
        "oversizedSharedMemoryPerBlock": 0,
        "supportCoopLaunch": 1,
        "smClockRateKHz": 1_500_000,
        "memClockRateKHz": 1_500_000,
        "memoryBusWidth": 5120,
        "l2CacheSize": 40 << 20,
        "totalGlobalMem": 40 << 30,
    }
    return node("DEVICEPROP", JSON_REPRESENTATION=(CHAR, json.dumps(properties).encode()))


def workspace(graph, capability):
    heuristic = node(
        "ENGINEHEUR",
        OPERATION_GRAPH=(NODE, [graph]),
        MODE=(NUMBERS["TYPE_HEUR_MODE"], [NUMBERS["HEUR_MODE_A"]]),
        DEVICEPROP=(NODE, [card(capability)]),
    )
    room = create(NUMBERS["BACKEND_ENGINECFG_DESCRIPTOR"])
    if first(build(heuristic, {}), "ENGINEHEUR_RESULTS", NODE, room) is None:
        return None
    return first(room, "ENGINECFG_WORKSPACE_SIZE", INT64, 0)


if __name__ == "__main__":
    log, *capabilities = sys.argv[1:]
    graphs = [json.loads(line) for line in Path(log).read_text().splitlines()]
    print(json.dumps([[workspace(graph, int(each)) for graph in graphs] for each in capabilities]))
