"""Why a run was slow, in sentences."""

from collections import Counter
from collections.abc import Iterator
from typing import Self

from stoker import _core
from stoker._arrays import spans
from stoker._arrays.units import duration, scaled
from stoker._core import Activity
from stoker._profile.recording import OUTSIDE, Recording
from stoker._profile.tables import Tables

_WORTH_TELLING = 0.1  # of the time spent training
_LEAST_SECONDS = 1e-3
_LEAST_CALLS = 10
_USUAL_SHAPES = 3  # a full batch, a ragged one, and another for validation
_SHORT_LAUNCH = 20e-6


class Finding(str):
    """A string that says what slowed a run and what to do about it.

    Attributes:
        kind: The sort of problem, such as "slow input".
        seconds: About how much time it cost.
        problem: The part of the string that says what happened, and why.
        remedy: The part that says what to do.
    """

    kind: str
    seconds: float
    problem: str
    remedy: str

    @classmethod
    def of(cls, kind: str, seconds: float, problem: str, remedy: str) -> Self:
        finding = cls(f"{problem} {remedy}")
        finding.kind, finding.seconds, finding.problem, finding.remedy = kind, seconds, problem, remedy
        return finding


class _Detective:
    def __init__(self, recording: Recording, tables: Tables) -> None:
        self.recording, self.tables, self.facts = recording, tables, recording.facts
        # A script's imports and its own work are not for Stoker to judge.
        inside = recording.seconds_of(
            lambda s: s is not recording.sites[OUTSIDE] and s.activity is not Activity.WAIT
        )
        waiting = recording.main.seconds_of(lambda site: site.activity is Activity.WAIT)
        self.training = inside + waiting + self.facts.seconds_between_single_calls

    def matters(self, seconds: float) -> bool:
        return seconds > max(_WORTH_TELLING * self.training, _LEAST_SECONDS)

    def cost(self, seconds: float) -> str:
        return f"{duration(seconds)} ({min(seconds / self.training, 1):.0%} of the time in training)"

    def named(self, name: str) -> float:
        return self.recording.seconds_of(lambda site: site.name == name)

    def by_suffix(self, prefix: str) -> Counter[str]:
        seconds: Counter[str] = Counter()
        for row in self.recording.rows:
            for total in (total for total in row.totals if total.site.name.startswith(prefix)):
                seconds[total.site.name.removeprefix(prefix)] += total.seconds  # type: ignore[assignment]
        return seconds

    def slow_input(self) -> Iterator[Finding]:
        if self.matters(seconds := self.named(spans.DATA_SOURCE) - self.tables.seconds_alongside):
            yield Finding.of(
                "slow input",
                seconds,
                f"Steps waited {self.cost(seconds)} for input, because the generator or data set makes "
                "batches more slowly than they are trained on.",
                "Pass arrays or sk.data.Windows, which the engine batches itself, or use a PyDataset with "
                "workers.",
            )

    def python_loop(self) -> Iterator[Finding]:
        seconds = self.named(spans.SINGLE_BATCH) + self.facts.seconds_between_single_calls
        for method, calls in self.facts.single_calls.most_common(1):
            if calls >= _LEAST_CALLS and self.matters(seconds):
                whole = {"train": "fit", "test": "evaluate"}.get(method.partition("_")[0], "predict")
                yield Finding.of(
                    "python loop",
                    seconds,
                    f"A Python loop called {method} {calls:,} times, and spent {self.cost(seconds)} in "
                    "Python around the steps.",
                    f"Give all the data to one call of {whole}, as arrays or sk.data.Windows, so that the "
                    "loop is native.",
                )

    def batch_hooks(self) -> Iterator[Finding]:
        for names, seconds in self.by_suffix(spans.HOOKS_OF).items():
            if self.matters(seconds):
                yield Finding.of(
                    "batch hooks",
                    seconds,
                    f"The callback {names} has batch hooks, so the loop returns to Python after every "
                    f"batch, which took {self.cost(seconds)}.",
                    "Act in on_epoch_end, compile with steps_per_execution=100, or log with "
                    "sk.callbacks.Summaries.",
                )

    def recompiling(self) -> Iterator[Finding]:
        if self.facts.shapes_compiled > _USUAL_SHAPES and self.matters(
            seconds := self.facts.recompiling_seconds
        ):
            yield Finding.of(
                "recompiling",
                seconds,
                f"Recompiling took {self.cost(seconds)}, because the inputs came in "
                f"{self.facts.shapes_compiled} different shapes and each is compiled.",
                "Pad the batches to a few lengths.",
            )

    def fallbacks(self) -> Iterator[Finding]:
        if seconds := self.named(spans.EAGER_STEPS):
            yield Finding.of(
                "eager fallback",
                seconds,
                f"Steps ran eagerly, op by op, and spent {self.cost(seconds)} in Python, because "
                "run_eagerly is on or the model's code needs a tensor's value.",
                "Turn it off, or use keras.ops.where or cond in place of `if`.",
            )
        for name, seconds in self.by_suffix(spans.HOST_CALL).items():
            if self.matters(seconds):
                yield Finding.of(
                    "host fallback",
                    seconds,
                    f"{name} took {self.cost(seconds)}, because it falls back to NumPy on the host, which "
                    "stops the native step each time.",
                    "Compute it once, outside the step, or write it with products.",
                )
        for name, seconds in self.by_suffix("the host, which steers ").items():
            if self.matters(seconds):
                yield Finding.of(
                    "host fallback",
                    seconds,
                    f"The GPU waited {self.cost(seconds)} for the host, which steers each turn of {name}.",
                    "Use keras.ops.scan or keras.ops.where, or train on the device 'cpu'.",
                )

    def small_batch(self) -> Iterator[Finding]:
        for (device, batch), _ in self.facts.steps.most_common(1):
            kernels = self.recording.kernels(device)
            if (
                not (seconds := sum(total.wall_seconds for total in kernels))
                or not self.tables.peaks[device].flops
            ):
                return
            rate = sum(total.flops_of(work) for total in kernels for work in total.site.work) / seconds
            share = rate / self.tables.peaks[device].flops
            has_short_launches = device != "cpu" and seconds / sum(t.runs for t in kernels) < _SHORT_LAUNCH
            if (
                share < 0.25
                and (batch < 16 or has_short_launches)
                and self.matters(lost := seconds * (1 - 2 * share))
            ):
                yield Finding.of(
                    "small batch",
                    lost,
                    f"A batch size of {batch} is too small for {device}: it reached "
                    f"{scaled(rate, 'FLOP/s')}, {share:.0%} of its peak, and lost about {self.cost(lost)}.",
                    f"Try batch_size={max(8 * batch, 32)}, or train several models at once with sk.fit_many.",
                )

    def idle_threads(self) -> Iterator[Finding]:
        rows, now = self.recording.rows, self.recording.settings
        if self.tables.devices != ["cpu"] or any(not row.is_helper for row in rows[1:]):
            return
        kernels = self.recording.kernels("cpu")
        cores = max(now.threads, _core.usable_cores())
        leader = max(rows, key=lambda row: row.seconds_of(lambda site: bool(site.work)))
        running = leader.seconds_of(lambda site: bool(site.work) or site.name == "the other threads")
        at_work = sum(total.seconds for total in kernels) / running
        if at_work > 0.6 * cores or not self.matters(lost := running * (1 - at_work / cores)):
            return
        slowest = max(kernels, key=lambda total: total.wall_seconds)
        if now.threads < cores or 0 < now.intra_op_threads < cores:
            setting = "threads" if now.threads < cores else "intra_op_threads"
            why = f"the setting {setting} is {getattr(now, setting)}"
            remedy = f"Raise it with sk.configure, or unset STOKER_{setting.upper()}."
        elif (
            slowest.wall_seconds > 50e-6 * slowest.runs
            and slowest.seconds < 0.6 * cores * slowest.wall_seconds
        ):
            why = f"the slowest kernel ({slowest.site.label}) could not be split further"
            remedy = "Use a larger batch, or run other models beside it with sk.fit_many."
        else:
            why = "the step's kernels are too short to be worth sharing"
            remedy = "Use a larger batch, or give the other cores models of their own with sk.fit_many."
        problem = (
            f"Threads were idle: while kernels ran, {at_work:.1f} of {cores} cores worked, which lost up to "
            f"{self.cost(lost)}. That is because {why}."
        )
        yield Finding.of("idle threads", lost, problem, remedy)

    def oversubscribed(self) -> Iterator[Finding]:
        # A team goes at the pace of its slowest, and a thread that is outside Stoker holds nothing up.
        share_inside = 1 - self.tables.seconds_outside / self.recording.seconds
        delays = [
            row.seconds_kept_waiting * (1 if row.is_helper else share_inside) for row in self.recording.rows
        ]
        if self.matters((seconds := max(delays)) / 2):
            threads, cores = self.recording.settings.threads, _core.usable_cores()
            if threads > cores:
                cause = f"Stoker has {threads} threads on {cores} cores"
                remedy = f"Lower STOKER_THREADS to {cores}."
            else:
                cause = f"other work shares its {cores} cores (the load is {self.recording.load:.1f})"
                remedy = "Stop that work, or give each process its share with STOKER_THREADS."
            problem = (
                "The machine is oversubscribed: a thread was ready but had no core for "
                f"{self.cost(seconds)}, because {cause}."
            )
            yield Finding.of("oversubscribed", seconds, problem, remedy)


def find(recording: Recording, tables: Tables) -> list[Finding]:
    d = _Detective(recording, tables)
    if d.training < _LEAST_SECONDS:
        return []
    found = [*d.slow_input(), *d.python_loop(), *d.batch_hooks(), *d.recompiling(), *d.fallbacks()]
    # Without its cores, a run says nothing about how well it would use them.
    found += [*d.oversubscribed()] or [*d.small_batch(), *d.idle_threads()]
    return sorted(found, key=lambda finding: -finding.seconds)
