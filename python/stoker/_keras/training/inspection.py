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
    """One training step, as it runs. Printing it gives a table.

    Attributes:
        device: The name of the device that it runs on.
        batch_shapes: The shape of each array in a batch.
        steps: The groups of operations that were fused. Each has its `operations`, the `shapes` that it
            writes, its `layers`, its `flops`, and the `bytes` that it reads and writes.
        workspace_bytes: The memory for all that lives only during a step.
        variable_bytes: The memory for the weights and the other variables.
        source: The CUDA or OpenCL source that was generated. It is empty on the CPU, whose kernels are built
            in.
    """

    device: str
    batch_shapes: list[tuple[int, ...]]
    steps: list[FusedStep]
    workspace_bytes: int
    variable_bytes: int
    source: str

    @property
    def flops(self) -> int:
        """The operations in one step. A multiply-add counts two, and any other function of an element one."""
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
    """Shows what a model's training step is compiled to. It trains nothing.

    Args:
        model: A compiled Keras model.
        x: Inputs, as for `fit`. Without them, you get the step that the last `fit` ran.
        y: The targets.
        batch_size: As for `fit`.

    Returns:
        An `Inspection`. Print it for a table of the step's operations.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        >>> model.compile("adam", "mse")
        >>> x, y = np.ones((64, 2)), np.ones((64, 1))
        >>> sk.inspect(model, x, y, batch_size=8).batch_shapes
        [(8, 2), (8, 1)]
    """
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
