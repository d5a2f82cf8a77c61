"""What the loop is given: a step, its batches, its first state and a way to validate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.batching.feeds import Feed
from humor_jax.config.schema import TrainConfig
from humor_jax.runs.checkpoints import Checkpoint
from humor_jax.training.calendar import Calendar
from humor_jax.training.compiling import Programs
from humor_jax.training.optimizer import Schedule
from humor_jax.training.state import TrainState
from humor_jax.training.step import Constants, Control, TrainStep
from humor_jax.training.validation import Validated, Validator
from humor_jax.training.weights import Untrained, Weights


class CachedVectors(NamedTuple):
    """A frozen encoder's output for every training span."""

    shape: tuple[int, ...]
    read: Callable[[], NDArray]


class Loaded(NamedTuple):
    """What stays on the devices, unchanged, for the whole run."""

    constants: Constants
    untrained: Untrained


@dataclass(frozen=True)
class Task:
    """Made of shapes alone, so it compiles while `load` runs, or for devices that are not there."""

    config: TrainConfig
    step: TrainStep
    feed: Feed
    calendar: Calendar
    schedule: Schedule
    weights: Weights
    validator: Validator
    cached: CachedVectors | None = None

    def load(self, resumed: Checkpoint | None = None) -> tuple[TrainState, Loaded]:
        self.validator.prepare()
        cached = self.cached.read() if self.cached else None
        state, untrained = self.weights.load(self.schedule.seed, resumed)
        rest = self.step.devices.replicate((cached, self.schedule))
        return state, Loaded(Constants(untrained.as_read, *rest), untrained)

    def validate(self, loaded: Loaded, state: TrainState) -> tuple[Params, Callable[[], Validated]]:
        """The model as it is stored, and a function that waits for its queued validation."""
        # A program that a thread is still making would be made and compiled again here.
        self.programs.wait_for("snapshot", "validation")
        snapshot = self.weights.snapshot(state, loaded.untrained)
        return snapshot, self.validator(loaded.untrained.as_read | snapshot)

    @cached_property
    def programs(self) -> Programs:
        return Programs()

    def start_compiling(self, start: int = 0) -> None:
        """In threads, all that a run from step `start` needs. It returns at once."""
        if (first := next(self.calendar.calls(start), None)) is not None:
            self.program(first)
        # JAX keeps these two for their first call.
        self.programs.compile("snapshot", self.weights.lower_snapshot)
        self.programs.once("validation", self._compile_validation)
        self.programs.once("survey", lambda: self._compile_later_shapes(start))

    def program(self, call: range, batches: Any = None) -> Any:
        """A future of the compiled step for a call, whose `batches` may be packed already."""
        shape = jax.tree.map(lambda x: x.shape, batches or self.feed(call))
        return self.programs.compile(shape, lambda: self.lower(call))

    def lower(self, call: range) -> Any:
        """The step's program for the shape of a call."""
        devices, weights = self.step.devices, self.weights
        cached = self.cached and jax.ShapeDtypeStruct(self.cached.shape, np.float32)
        constants = devices.describe(Constants(weights.as_read_shapes, cached, self.schedule))
        inputs = self.feed(call), Control.of(range(len(call)), False, devices)
        return self.step.mapped.lower(
            weights.state_shapes, constants, *devices.describe(inputs, sharded=True)
        )

    @property
    def lower_validation(self) -> Callable[[], Any] | None:
        """How to lower validation's program, if validation runs the encoder."""
        if not self.validator.encoder_calls:
            return None
        return lambda: self.validator.lower(self.weights.snapshot_shapes)

    @property
    def validation_calls(self) -> int:
        return self.validator.encoder_calls

    @property
    def state_programs(self) -> dict[str, Callable[[], Any]]:
        """How to lower the programs that make the first state, and the model from a state."""
        return {"start": self.weights.lower_start, "snapshot": self.weights.lower_snapshot}

    def _compile_validation(self) -> None:
        if lower := self.lower_validation:
            lower().compile()

    def _compile_later_shapes(self, start: int) -> None:
        """A shape that first comes after the surveyed calls is compiled when it comes."""
        seen = set()
        for call in self.calendar.surveyed(start):
            if self.programs.cancelled:
                return
            if (shape := self.feed.shape(call)) not in seen:
                seen.add(shape)
                self.program(call)
