"""Which steps a run takes in each call, and after which it validates."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

from humor_jax.config.schema import TrainConfig

_STEPS_SURVEYED = 2000


@dataclass(frozen=True)
class Calendar:
    total: int
    per_epoch: int
    validations_per_epoch: int
    checkpoint_every: int | None
    steps_per_call: int

    @classmethod
    def of(cls, config: TrainConfig, per_epoch: int, usual: int) -> Self:
        """Unless the config says otherwise, a call takes about `usual` steps."""
        total = min(config.epochs * per_epoch, config.max_steps or 2**31 - 1)
        stretch = min(
            -(-per_epoch // config.validations_per_epoch), config.checkpoint_every or total, total
        )
        # A call that a validation cuts short costs as much as a whole one.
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
        """The steps of each call, beginning with the whole of the call that holds `start`.

        A resumed run thus groups its steps, and so shapes its batches, as an unbroken one does.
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
        """The next calls: enough to show which shapes a run has, however long it is."""
        return takewhile(lambda call: call.start < start + _STEPS_SURVEYED, self.calls(start))

    def _next_validation(self, step: int) -> int:
        epoch, parts = self.per_epoch, self.validations_per_epoch
        return min(self.total, -(-(step * parts // epoch + 1) * epoch // parts))
