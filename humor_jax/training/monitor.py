"""Reading the losses and validations of a run, and deciding which step to keep.

The results of each call are read only after the next call has been queued. The devices therefore
always have work while the host waits for a result.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

import numpy as np

from humor_jax.batching.batch import Params
from humor_jax.config.schema import TrainConfig
from humor_jax.data.metrics import Metrics, selection_error
from humor_jax.errors import HumorJaxError
from humor_jax.inference.intervals import Interval
from humor_jax.runs.checkpoint_writer import CheckpointWriter
from humor_jax.runs.checkpoints import Checkpoint
from humor_jax.training.logger import Logger
from humor_jax.training.step import CallResults
from humor_jax.training.validation import Validated


@dataclass
class RunProgress:
    """The bookkeeping of a run. A resumable checkpoint holds it beside the arrays."""

    best_step: int | None = None  # The step that is kept. With `train.keep=last` it is the latest.
    dev: Metrics = field(default_factory=dict)  # The dev metrics of the kept step.
    interval: Interval | None = None  # The prediction interval fitted at the kept step.
    lowest: float | None = None  # The lowest `selection_error` of any validation so far.
    stale: int = 0  # The number of validations since the lowest error last improved.
    losses: list[float] = field(default_factory=list)  # The losses that are not yet in the log.
    step_seconds: float = 0.0  # The time spent on steps, without the time spent on validation.
    wall_seconds: float = 0.0

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(**{f.name: record[f.name] for f in fields(cls) if f.name in record})


class Writers(NamedTuple):
    logger: Logger
    writer: CheckpointWriter


class Validation(NamedTuple):
    """A validation that has been queued on the devices."""

    params: Params  # These are saved if the step turns out to be the one to keep.
    wait: Callable[[], Validated]


class Queued(NamedTuple):
    """A call that has been queued on the devices, with the validation that follows it, if any."""

    steps: range
    skipped: int  # When a run resumes in the middle of a call, this many steps are already done.
    results: CallResults
    validation: Validation | None


class Monitor:
    """Logs the losses, saves the best step, and decides when to stop early.

    Only the first process has `writers`, but every process reaches the same decisions.
    """

    def __init__(
        self,
        config: TrainConfig,
        progress: RunProgress,
        step: int,
        total: int,
        writers: Writers | None,
    ) -> None:
        self._config, self._total, self._writers = config, total, writers
        self.progress, self.step = progress, step
        self.stop_wanted = False  # Whether any process has had a signal.
        self._queue: deque[Queued] = deque()
        self._clock: float | None = None

    @property
    def out_of_patience(self) -> bool:
        patience = self._config.patience
        return patience is not None and self.progress.stale >= patience

    def add(self, queued: Queued) -> None:
        """Note a call that has just been queued, and read the results of the one before it."""
        self._clock = self._clock or time.monotonic()  # Timing starts after the first compilation.
        self._queue.append(queued)
        if self._writers:
            self._writers.logger.open_board()
        self.drain(leave=1)

    def drain(self, leave: int = 0) -> None:
        """Wait for the results of all but the last `leave` calls.

        Once `train.patience` has run out, the calls that were already queued are ignored.
        """
        while len(self._queue) > leave and not self.out_of_patience:
            queued = self._queue.popleft()
            self._record_steps(queued)
            if queued.validation:
                self.record_validation(queued.validation)
                self._clock = time.monotonic()

    def save(self, checkpoint: Checkpoint) -> None:
        """Hand a resumable checkpoint to the background writer."""
        if self._writers:
            self._writers.writer.save_latest(checkpoint)

    def record_validation(self, validation: Validation) -> None:
        (metrics, interval), progress = validation.wait(), self.progress
        if not np.isfinite([value for value in metrics.values() if value is not None]).all():
            raise self._diverged(self.step)
        better = bool(metrics) and (
            progress.lowest is None or selection_error(metrics) < progress.lowest
        )
        progress.stale = 0 if better else progress.stale + 1
        if better:
            progress.lowest = selection_error(metrics)
        if is_kept := better or self._config.keep == "last":
            progress.best_step, progress.dev, progress.interval = self.step, metrics, interval
        if self._writers:
            logger, writer = self._writers
            if is_kept:
                writer.save_best(Checkpoint(self.step, validation.params, {"dev": metrics}))
            if metrics:
                logger.validation(self.step, metrics, is_kept)

    def _record_steps(self, queued: Queued) -> None:
        losses = np.asarray(queued.results.losses)[queued.skipped : len(queued.steps)]
        self.stop_wanted |= bool(np.asarray(queued.results.stop))
        now, progress = time.monotonic(), self.progress
        seconds, self._clock = now - (self._clock or now), now
        progress.step_seconds += seconds
        if not np.isfinite(losses).all():
            raise self._diverged(self.step + 1 + int(np.argmin(np.isfinite(losses))))
        for loss in losses.tolist():
            self.step += 1
            progress.losses.append(loss)
            if self.step % self._config.log_every == 0 or self.step == self._total:
                if self._writers:
                    self._writers.logger.loss(
                        self.step, sum(progress.losses) / len(progress.losses)
                    )
                progress.losses = []
        if self._writers:
            logger, writer = self._writers
            logger.show(self.step, float(np.mean(progress.losses or losses)), seconds / len(losses))
            writer.check()

    def _diverged(self, step: int) -> HumorJaxError:
        best = self.progress.best_step
        intact = "" if best is None else f" The best step so far, {best}, is intact."
        return HumorJaxError(
            f"The loss is not finite at step {step}.{intact} Try a lower train.learning_rate."
        )
