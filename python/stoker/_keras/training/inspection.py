"""sk.inspect."""

from dataclasses import dataclass
from typing import Any

from stoker import _core
from stoker._arrays.units import columns, scaled


@dataclass(frozen=True)
class FusedStep:
    operations: str
    shapes: list[tuple[int, ...]]  # of what it writes
    layers: list[str]
    flops: int
    bytes: int  # read and written


def _cut(words: str, width: int) -> str:
    return words if len(words) <= width else words[: width - 3] + "..."


@dataclass(frozen=True, repr=False)
class Inspection:
    """One training step, as it runs. Printing it gives a table."""

    device: str
    batch_shapes: list[tuple[int, ...]]
    steps: list[FusedStep]
    workspace_bytes: int  # for all that lives only during a step
    variable_bytes: int
    source: str  # generated for a GPU. The CPU's kernels are built in, so there it is empty.

    @property
    def flops(self) -> int:
        return sum(step.flops for step in self.steps)

    def __repr__(self) -> str:
        rows = [("Operations", "Writes", "FLOPs", "Traffic", "Layers")]
        for step in self.steps:
            shapes, layers = " ".join(map(str, dict.fromkeys(step.shapes))), ", ".join(step.layers)
            rows.append(
                (
                    _cut(step.operations, 44),
                    _cut(shapes, 24),
                    scaled(step.flops),
                    scaled(step.bytes, "B"),
                    layers,
                )
            )
        table = columns(rows, "<<>><")
        return "\n".join(
            [
                f"A training step on {self.device}, for a batch of {', '.join(map(str, self.batch_shapes))}",
                *table,
                f"{len(self.steps)} fused steps, {scaled(self.flops, 'FLOP')}. Variables take "
                f"{scaled(self.variable_bytes, 'B')}, and the workspace {scaled(self.workspace_bytes, 'B')}.",
            ]
        )


def inspect(model: Any, x: Any = None, y: Any = None, *, batch_size: int | None = None) -> Inspection:
    """What `fit` runs for this data, or else what it ran last. It trains nothing."""
    if not hasattr(model, "_training_program"):
        raise TypeError("inspect: needs a Keras model, under KERAS_BACKEND=stoker.")
    program: _core.Program = model._training_program(x, y, batch_size)
    summary = program.summarize()
    steps = [
        FusedStep(k.operations, [spec.shape for spec in k.results], k.layers, round(k.flops), round(k.bytes))
        for k in summary.kernels
    ]
    shapes = [spec.shape for spec in program.input_specs]
    return Inspection(
        summary.device, shapes, steps, summary.workspace_bytes, summary.variable_bytes, summary.source
    )
