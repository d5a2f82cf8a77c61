"""What the loop is given: a step, its batches, and a way to tell how well that is going."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.batching.feeds import Feed
from humor_jax.config.schema import TrainConfig
from humor_jax.data.metrics import Metrics
from humor_jax.data.rows import Rows
from humor_jax.inference.intervals import Interval, fit_interval
from humor_jax.training.calendar import Calendar
from humor_jax.training.state import state_shapes
from humor_jax.training.step import Constants, TrainStep


class Validated(NamedTuple):
    metrics: Metrics  # Empty in a refit, which has no rows left to validate on.
    interval: Interval | None = None

    @classmethod
    def of(cls, dev: Rows, grades: NDArray) -> Self:
        return cls(dev.evaluate(grades), fit_interval(grades, dev.grades.ravel()))


class Loaded(NamedTuple):
    """The part of a task that takes reading weights and holding devices."""

    params: Params  # Where the trained ones start, on the host.
    constants: Constants
    snapshot: Callable[[Params], Params]  # From the trained parameters, the model as it is stored.
    # Queues a snapshot's validation, and returns a function that waits for the result.
    validate: Callable[[Params], Callable[[], Validated]]


@dataclass(frozen=True)
class Task:
    """Made of shapes alone, so it compiles while `load` runs, or for devices that are not there."""

    config: TrainConfig
    step: TrainStep
    feed: Feed
    calendar: Calendar
    constants: Constants  # As shapes.
    load: Callable[[], Loaded]
    lower_validation: Callable[[], Any] | None = None  # Its encoder's program, if it runs one.
    validation_calls: int = 0  # Of that program, in one validation.

    def lower(self, call: range) -> Any:
        """The step's program for the shape of a call."""
        step, devices = self.step, self.step.devices
        state = state_shapes(step.groups, step.optimizer, devices)
        inputs = devices.describe((self.feed(call), np.zeros((1, 3), np.int32)), sharded=True)
        return step.mapped.lower(state, self.constants, *inputs)
