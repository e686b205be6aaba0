"""Tells a float16 overflow, which loss scaling cures, from a gradient that is finite at no useful scale."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.optimizers.loss_scale_optimizer import LossScaleOptimizer

from stoker._keras.callbacks.training_state import optimizers_of
from stoker._keras.training.loop import Loop

_SCALES_BELOW_ONE = [16.0**-power for power in range(1, 11)]
# Where a scale 16 times as large overflows float16, the largest gradient is far above this.
_LARGE_GRADIENT = 1.0


class LossScalers:
    """A model's LossScaleOptimizers."""

    def __init__(self, model: Any) -> None:
        self._scalers = [o for o in optimizers_of(model) if isinstance(o, LossScaleOptimizer)]

    def marks(self) -> list[float]:
        """For each, a number that falls when it skips a step, and else stays the same."""

        def mark(scaler: Any) -> float:
            scale = float(scaler.dynamic_scale if scaler.built else scaler.initial_scale)
            doublings = math.frexp(scale)[1] if scale > 0 else math.nan
            counted = int(scaler.step_counter) if scaler.built else 0
            return float(
                scaler.dynamic_growth_steps * doublings + counted - int(scaler.inner_optimizer._iterations)
            )

        return list(map(mark, self._scalers))

    def have_skipped(self, marks: list[float]) -> bool:
        return not all(now >= before for now, before in zip(self.marks(), marks, strict=True))

    def limit(self, scale: float) -> None:
        for scaler in self._scalers:
            if scaler.built:
                scaler.dynamic_scale.assign(min(float(scaler.dynamic_scale), scale))

    def is_mere_overflow(self, loop: Loop, restore: Callable[[], None]) -> bool:
        """Whether the next step, which was skipped, trains at a smaller scale. `restore` goes back to it."""

        def is_taken(scale: float, substitute: Any) -> bool:
            restore()
            self.limit(scale)
            marks, loop.substitute = self.marks(), substitute
            loop.run(1, math.inf)
            return not self.have_skipped(marks)

        if is_taken(1.0, None):
            return True
        for scale in _SCALES_BELOW_ONE:
            if is_taken(scale, loop.step.owner.with_gradients):
                # An infinite derivative also vanishes, once all that it is multiplied by has underflowed.
                largest = (np.abs(gradient.numpy()).max(initial=0) for gradient in loop.extras.values())
                return bool(max(largest, default=0) * scale >= _LARGE_GRADIENT)
        return False
