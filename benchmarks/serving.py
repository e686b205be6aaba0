"""An exported model under sk.load, beside its ONNX file under ONNX Runtime and OpenVINO.

    pip install onnx onnxruntime openvino
    python benchmarks/serving.py [WORKLOAD ...]

All are called from Python in float32, in alternating bursts. Each peer gets the better of one thread and
all, and OpenVINO gets a fixed batch size, which is its fastest form.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "stoker"

import numpy as np
import onnxruntime
import openvino

import stoker as sk
from stoker._arrays.units import duration
from stoker._tools.bench.workloads import WORKLOADS

Call = Callable[[], Any]
THREADS = (1, sk.settings().threads)


def on_onnx_runtime(path: Path, x: np.ndarray, threads: int) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    feed = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, feed)[0]


def on_openvino(path: Path, x: np.ndarray, threads: int) -> Call:
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape(list(x.shape))
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda: request.infer([x], share_inputs=True)[0]


def burst(call: Call, seconds: float = 0.04) -> float:
    time.sleep(seconds)  # for the threads of the last runtime to stop spinning
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 3:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(folder: Path, x: np.ndarray) -> str:
    loaded = sk.load(folder / "m.stoker")
    calls = [lambda: loaded.predict(x, len(x))]
    calls += [make(folder / "m.onnx", x, n) for make in (on_onnx_runtime, on_openvino) for n in THREADS]
    for call in calls:
        np.testing.assert_allclose(call(), calls[0](), rtol=1e-3, atol=1e-4)
    ours, *peers = np.median([[burst(call) for call in calls] for _ in range(3)], axis=0)
    return f"{duration(ours)} | {min(peers[:2]) / ours:.2f}x | {min(peers[2:]) / ours:.2f}x"


def main() -> None:
    print("| Workload | One row | ONNX Runtime | OpenVINO | Batch | Its time | ONNX Runtime | OpenVINO |")
    print("| --- " * 8 + "|")
    for name in sys.argv[1:] or WORKLOADS:
        workload = WORKLOADS[name]()
        rows = workload.batch_size
        with tempfile.TemporaryDirectory() as folder:
            workload.model.predict(workload.x[:1], verbose=0)
            for format in ("stoker", "onnx"):
                workload.model.export(Path(folder, f"m.{format}"), verbose=False)
            one, many = (compare(Path(folder), np.ascontiguousarray(workload.x[:n])) for n in (1, rows))
        print(f"| {name} | {one} | {rows} | {many} |", flush=True)


if __name__ == "__main__":
    main()
