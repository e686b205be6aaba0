"""What the loop's conveniences cost: the progress bar, batch hooks, Ctrl-C, compiling and the import hook."""

import contextlib
import os
import pty
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

os.environ["KERAS_BACKEND"] = "stoker"

import keras

import stoker as sk
from stoker._tools.bench.workloads import Workload, mlp, tabular


def seconds(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def paired(plain: Callable[[], Any], changed: Callable[[], Any], pairs: int) -> tuple[float, float]:
    """The median time of `plain`, and the median of what `changed` takes more, run in turns."""
    times = [(seconds(plain), seconds(changed)) for _ in range(pairs)]
    return statistics.median(a for a, _ in times), statistics.median(b - a for a, b in times)


@contextlib.contextmanager
def on_a_terminal() -> Iterator[None]:
    screen, terminal = pty.openpty()
    with subprocess.Popen(["cat"], stdin=screen, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        with open(terminal, "w") as stream, contextlib.redirect_stdout(stream):
            yield
        os.close(screen)


def report_progress_bar(name: str, workload: Workload) -> None:
    with on_a_terminal():
        plain, extra = paired(workload.fit, lambda: workload.fit(verbose=1), 100)
    print(f"{name}: the progress bar adds {extra / plain:.1%}")


def report_batch_hooks(name: str, workload: Workload) -> None:
    losses = []
    hooks = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: None,
        on_train_batch_end=lambda batch, logs: losses.append(logs["loss"]),
    )
    for verbose in (0, 1):
        with on_a_terminal():
            _, extra = paired(
                workload.fit, lambda verbose=verbose: workload.fit(callbacks=[hooks], verbose=verbose), 15
            )
        print(f"{name}: batch hooks add {extra / workload.steps * 1e6:.1f} us a step with verbose={verbose}")


def report_watching(workload: Workload) -> None:
    def with_profile() -> None:
        with sk.profile():
            workload.fit(epochs=3)

    plain, extra = paired(lambda: workload.fit(epochs=3), with_profile, 25)
    print(f"mlp: a profile adds {extra / plain:.1%}")
    with tempfile.TemporaryDirectory() as folder:
        summaries = [sk.callbacks.Summaries(folder)]
        plain, extra = paired(
            lambda: workload.fit(epochs=3), lambda: workload.fit(epochs=3, callbacks=summaries), 25
        )
    print(f"mlp: every step's loss and accuracy in TensorBoard adds {extra / plain:.1%}")


def report_guards(workload: Workload) -> None:
    def checkpointed() -> None:
        with tempfile.TemporaryDirectory() as folder:
            workload.fit(epochs=3, callbacks=[sk.callbacks.Checkpoint(folder)])

    guard = [sk.callbacks.NaNGuard()]
    plain, extra = paired(lambda: workload.fit(epochs=3), lambda: workload.fit(epochs=3, callbacks=guard), 25)
    print(f"mlp: NaNGuard adds {extra / plain:.1%}")
    print(
        "mlp: a checkpoint takes "
        f"{paired(lambda: workload.fit(epochs=3), checkpointed, 9)[1] / 3 * 1e3:.0f} ms"
    )


def report_interrupts(workload: Workload) -> None:
    delays = []
    for attempt in range(20):
        wait = 0.1 + attempt * 0.007
        timer = threading.Timer(wait, signal.raise_signal, [signal.SIGINT])
        start = time.perf_counter()
        timer.start()
        with contextlib.suppress(KeyboardInterrupt):
            workload.fit(epochs=1000)
        delays.append(time.perf_counter() - start - wait)
    print(f"Ctrl-C is answered within {max(delays):.3f} s")


def report_import_hook() -> None:
    def cost() -> int:
        log = subprocess.run(
            [sys.executable, "-X", "importtime", "-c", ""], capture_output=True, text=True
        ).stderr
        return next(int(line.split("|")[1]) for line in log.splitlines() if line.endswith("_stoker_hook"))

    start_up = statistics.median(
        seconds(lambda: subprocess.run([sys.executable, "-c", ""])) for _ in range(30)
    )
    hook = statistics.median(cost() for _ in range(30))
    print(f"The import hook takes {hook / 1e3:.2f} ms of Python's {start_up * 1e3:.1f} ms start")


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    workloads = {"mlp": mlp(), "tabular": tabular()}
    first = workloads["mlp"]
    first_step = seconds(lambda: first.model.fit(first.x[:32], first.y[:32], verbose=0))
    print(f"mlp: building, tracing, compiling and one step take {first_step:.3f} s")
    for name, workload in workloads.items():
        workload.fit()
        report_progress_bar(name, workload)
        report_batch_hooks(name, workload)
    report_watching(first)
    report_guards(first)
    report_interrupts(first)
    report_import_hook()


if __name__ == "__main__":
    main()
