"""Times matmul_batches, fit_many and two MPI ranks, each beside its plain counterpart."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["KERAS_BACKEND"] = "stoker"

import keras
import numpy as np
from timing import fastest

import stoker as sk
from stoker._tools.bench import workloads

ROUNDS = 3


def stacks(side: int = 3664, limit: int = 64 << 20) -> None:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        a, b, out = (
            np.lib.format.open_memmap(Path(folder, name), "w+", "float32", (side, side, 10)) for name in "abc"
        )
        for stack in (a, b):
            random.random(out=stack, dtype="float32")
            stack.flush()
        left, right = (np.ascontiguousarray(np.moveaxis(stack, -1, 0)) for stack in (a, b))

        def tiled() -> None:
            sk.configure(memory_limit=limit)
            sk.matmul_batches(a, b, ["cpu"], out, axis=-1, verbose=False)
            sk.configure(memory_limit="default")

        def whole() -> None:
            start = [sk.from_dlpack(stack) for stack in (left, right)]
            sk.matmul(*start)

        seconds = fastest(tiled, whole, turns=ROUNDS)
    rates = [20 * side**3 / s / 1e9 for s in seconds]
    print(
        f"matmul_batches, stacks {a.nbytes / limit:.1f} times the limit: {rates[0]:.0f} GFLOP/s, "
        f"{rates[0] / rates[1]:.0%} of matmul's {rates[1]:.0f} in memory"
    )


def many_models(count: int = 16) -> None:
    data = workloads.tabular()
    for epochs in (3, 10, 30):
        # New for each run, so that tracing counts.
        sets = [[workloads.tabular().model for _ in range(count)] for _ in range(2 * ROUNDS)]
        options = {"x": data.x, "y": data.y, "epochs": epochs, "verbose": 0}
        together, in_turn = fastest(
            lambda sets=sets, options=options: sk.fit_many(sets.pop(), **options),
            lambda sets=sets, options=options: [model.fit(**options) for model in sets.pop()],
            turns=ROUNDS,
        )
        print(
            f"fit_many, {count} tabular models, {epochs} epochs: {together:.2f} s, {together / in_turn:.2f} "
            "of one after another"
        )


def as_a_rank() -> None:
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    workload = workloads.cnn()
    workload.fit()
    print(fastest(workload.fit, turns=ROUNDS)[0] / workload.steps)


def ranks() -> None:
    def step_seconds(count: int) -> float:
        launcher = (
            f"mpirun -n {count} --allow-run-as-root --oversubscribe --mca btl self,tcp --mca "
            "btl_tcp_if_include lo"
        )
        command = [*launcher.split(), sys.executable, __file__, "as_a_rank"]
        return max(
            map(float, subprocess.check_output(command, env={**os.environ, "STOKER_THREADS": "1"}).split())
        )

    one, two = np.min([[step_seconds(1), step_seconds(2)] for _ in range(2)], 0)
    print(
        f"cnn: {one * 1e3:.1f} ms a step on one single-threaded rank, {two * 1e3:.1f} ms on two: "
        f"{one / two:.2f}x"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("stacks", "many_models", "ranks"):
        globals()[name]()
