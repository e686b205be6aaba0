"""Print the inputs, outputs and sizes of an exported .stoker model."""

import argparse
import math
import os

import numpy as np

from stoker._arrays import devices, ports
from stoker._arrays.units import columns, scaled
from stoker._core import serving

_PARTS = {"weight": "Weights", "constant": "Constants", "optimizer": "Optimizer", "state": "States and seeds"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help='a file from model.export(..., format="stoker")')


def run(options: argparse.Namespace) -> int:
    with devices.device("cpu"):
        file = serving.read(options.model)
    functions = file.description.functions
    size = scaled(os.path.getsize(options.model), "B")
    print(f"{options.model}: {size}, format version {serving.FORMAT_VERSION}\n")
    print("\n".join(ports.describe(functions["predict"], "Inputs", "Outputs")), end="\n\n")
    if "train" in functions:
        print("\n".join(ports.describe(functions["train"], "Training takes", "and gives")), end="\n\n")
    rows = []
    for role, title in _PARTS.items():
        values = [
            x for x, tensor in zip(file.values, file.description.tensors, strict=True) if tensor.role == role
        ]
        if values:
            count = sum(math.prod(x.shape) for x in values)
            rows.append([title, f"{count:,} numbers", scaled(sum(np.asarray(x).nbytes for x in values), "B")])
    print("\n".join(columns(rows, "<>>") if rows else ["It has no weights."]))
    return 0
