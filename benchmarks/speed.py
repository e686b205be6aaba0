"""What `stoker bench` leaves out: large products, a user's optimizer, more data, and two processes."""

import dataclasses
import os
import subprocess
import sys
import time
from typing import Any

os.environ["KERAS_BACKEND"] = "stoker"

import keras
import numpy as np
from keras import ops
from timing import fastest, peak_bytes_added

import stoker as sk
from stoker._tools.bench.workloads import WORKLOADS


def products() -> None:
    for side in (1024, 2048, 3001):
        a = np.random.default_rng(0).random((side, side), "float32")
        b, x, y = a.copy(), sk.array(a), sk.array(a)
        # OpenBLAS' threads spin for a while after a call, so each has a pause before it.
        pause = lambda: time.sleep(0.3)  # noqa: E731
        _, ours, _, theirs = fastest(pause, lambda x=x, y=y: x @ y, pause, lambda a=a, b=b: a @ b, turns=5)
        print(f"{side} x {side}: {2e-9 * side**3 / ours:.0f} GFLOP/s, {theirs / ours:.0%} of NumPy's")


class OwnAdam(keras.optimizers.Optimizer):
    """As a paper would write it."""

    def build(self, variables: list[Any]) -> None:
        super().build(variables)
        self.moments = [[self.add_variable_from_reference(v, name) for name in "mv"] for v in variables]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        m, v = self.moments[self._get_variable_index(variable)]
        step = ops.cast(self.iterations + 1, "float32")
        m.assign(0.9 * m + 0.1 * gradient)
        v.assign(0.999 * v + 0.001 * gradient**2)
        rate = learning_rate * ops.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        variable.assign(variable - rate * m / (ops.sqrt(v) + 1e-7))


def own_optimizer() -> None:
    for name, metric in (("mlp", "accuracy"), ("tabular", "mae")):
        built_in, own = WORKLOADS[name](), WORKLOADS[name]()
        own.model.compile(OwnAdam(1e-3), own.model.loss, metrics=[metric])
        usual, written = fastest(built_in.fit, own.fit)
        print(f"{name}: a user's Adam takes {written / usual - 1:+.0%}")


def ten_times_the_data() -> None:
    for name in ("mlp", "tabular", "cnn", "transformer"):
        whole = WORKLOADS[name]()
        small = whole.first(
            min(whole.steps, 600) if name == "mlp" else whole.steps // (1 if name == "tabular" else 5)
        )
        large = dataclasses.replace(small, x=np.concatenate([small.x] * 10), y=np.concatenate([small.y] * 10))
        short, long = fastest(small.fit, large.fit, turns=3)
        added = peak_bytes_added(large.fit) - peak_bytes_added(small.fit)
        print(
            f"{name}: ten times the data takes {long / short:.1f} times as long, and {added / 2**20:.1f} "
            "MiB more"
        )


def as_a_process() -> None:
    workload = WORKLOADS[sys.argv[2]]()
    workload.first(1).fit()
    print(flush=True)
    for _ in sys.stdin:
        workload.fit(epochs=int(sys.argv[3]))
        print(flush=True)


def two_processes() -> None:
    def train(*processes: Any) -> None:
        for process in processes:
            print(file=process.stdin, flush=True)
        for process in processes:
            process.stdout.readline()

    for name, epochs in (("mlp", 3), ("cnn", 1), ("transformer", 1)):
        command = [sys.executable, __file__, "as_a_process", name, str(epochs)]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as a, subprocess.Popen(command, **pipes) as b:
            for process in (a, b):
                process.stdout.readline()
            in_turn, at_once = fastest(lambda: (train(a), train(b)), lambda: train(a, b), turns=3)
        print(f"{name}: two processes at once take {at_once / in_turn:.2f} of one after the other")


if __name__ == "__main__":
    for name in sys.argv[1:2] or ("products", "own_optimizer", "ten_times_the_data", "two_processes"):
        globals()[name]()
