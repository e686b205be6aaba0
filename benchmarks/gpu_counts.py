"""Launches and bytes of each workload's training step on a GPU backend. Nothing is run, so any will do."""

import os
import sys

os.environ["KERAS_BACKEND"] = "stoker"

import stoker as sk
from stoker._tools.bench.workloads import WORKLOADS

if __name__ == "__main__":
    sk.configure(device=sys.argv[1] if len(sys.argv) > 1 else "opencl:0")
    print("| Workload | Launches | MB read and written | Workspace, MB |\n| --- | --- | --- | --- |")
    for name, make in WORKLOADS.items():
        workload = make()
        step = sk.inspect(workload.model, workload.x, workload.y, batch_size=workload.batch_size)
        launches, traffic = step.source.count("KERNEL kernel_"), sum(part.bytes for part in step.steps)
        print(f"| {name} | {launches} | {traffic / 1e6:.3g} | {step.workspace_bytes / 1e6:.3g} |")
