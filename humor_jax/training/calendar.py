"""Dividing a run's steps into calls, and deciding after which steps it validates.

A call is one dispatch of the compiled program, which may take several steps.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

from humor_jax.config.schema import TrainConfig

_STEPS_SURVEYED = 2000


@dataclass(frozen=True)
class Calendar:
    """When a run validates and saves. Every field but `validations_per_epoch` counts steps."""

    total: int
    per_epoch: int
    validations_per_epoch: int
    checkpoint_every: int | None
    steps_per_call: int

    @classmethod
    def of(cls, config: TrainConfig, per_epoch: int, usual: int) -> Self:
        """Plan a run whose calls take about `usual` steps, unless `train.steps_per_call` is set."""
        total = min(config.epochs * per_epoch, config.max_steps or 2**31 - 1)
        stretch = min(
            -(-per_epoch // config.validations_per_epoch), config.checkpoint_every or total, total
        )
        # A call that a validation cuts short costs as much as a whole one, so choose the size
        # that divides the steps between two validations most evenly.
        sizes = range(max(1, min(usual, stretch) * 2 // 3), usual * 4 // 3 + 1)
        fitted = min(sizes, key=lambda size: (-stretch % size, abs(size - usual)))
        steps = config.steps_per_call or fitted
        return cls(total, per_epoch, config.validations_per_epoch, config.checkpoint_every, steps)

    @property
    def validations(self) -> int:
        return -(-self.total * min(self.validations_per_epoch, self.per_epoch) // self.per_epoch)

    def validates_after(self, step: int) -> bool:
        return step == self._next_validation(step - 1)

    def calls(self, start: int = 0) -> Iterator[range]:
        """Yield the step numbers of each call, beginning with the call that contains `start`.

        That first call is yielded whole, so that a resumed run groups its steps, and therefore
        shapes its batches, exactly as an uninterrupted run does.
        """
        first = 0
        while first < self.total:
            every = self.checkpoint_every or self.total
            ends = self._next_validation(first), first + every - first % every
            call = range(first, min(first + self.steps_per_call, *ends))
            first = call.stop
            if first > start:
                yield call

    def surveyed(self, start: int = 0) -> Iterator[range]:
        """Yield the calls of the next `_STEPS_SURVEYED` steps, as a sample of the run's shapes."""
        return takewhile(lambda call: call.start < start + _STEPS_SURVEYED, self.calls(start))

    def _next_validation(self, step: int) -> int:
        epoch, parts = self.per_epoch, self.validations_per_epoch
        return min(self.total, -(-(step * parts // epoch + 1) * epoch // parts))
