"""The one gradient loop."""

import logging
import signal
import time
from collections import deque
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from humor_jax.cluster import from_every_process, is_leader
from humor_jax.config.schema import TrainConfig
from humor_jax.data.metrics import Metrics
from humor_jax.errors import HumorJaxError, Interrupted
from humor_jax.parallel import Devices
from humor_jax.runs.checkpoint_writer import CheckpointWriter
from humor_jax.runs.checkpoints import Checkpoint
from humor_jax.runs.folder import RunFolder
from humor_jax.training.journal import Journal
from humor_jax.training.optimizer import Schedule, State
from humor_jax.training.signals import StopRequest
from humor_jax.training.step import Report, Shared, Work, compile_steps
from humor_jax.training.task import Task, badness

_CHECKPOINT_SECONDS = 180
_AGREEMENT_CALLS = 20

log = logging.getLogger(__name__)

_copy = jax.jit(lambda arrays: jax.tree.map(jnp.copy, arrays))


@dataclass
class Standing:
    """What a run knows beyond its arrays. It is saved with them."""

    best_step: int | None = None
    dev: Metrics = field(default_factory=dict)
    stale: int = 0  # Validations since the best.
    step_seconds: float = 0.0  # Spent on steps, leaving out validation.
    wall_seconds: float = 0.0


class Loop:
    def __init__(
        self, task: Task, config: TrainConfig, devices: Devices, run: RunFolder, started: float
    ) -> None:
        self.task, self.config, self.devices, self.run = task, config, devices, run
        self.total = config.epochs * task.feed.order.steps_per_epoch
        self.resumed = run.checkpoints.newest_intact()
        self.step = self.resumed.step if self.resumed else 0
        if len(set(from_every_process(np.array(self.step)).tolist())) > 1:
            raise HumorJaxError(f"The processes see different checkpoints in {run.path}.")
        if self.resumed:
            log.info("Resuming from step %d of %d.", self.step, self.total)
            record = self.resumed.record
            self.standing = Standing(**{f.name: record[f.name] for f in fields(Standing)})
            state = State.from_flat(self.step, self.resumed.arrays)
            self.resumed = self.resumed._replace(arrays={})
        else:
            self.standing, state = Standing(), task.optimizer.initial(task.params)
        task.params = {}
        self.state = devices.replicate(state)
        self._origin = started - self.standing.wall_seconds
        self._seconds_before = self.standing.step_seconds
        self._pending: deque[tuple[int, int, Report]] = deque()
        self._writer: CheckpointWriter | None = None
        self._journal: Journal | None = None
        self._stopping = False
        self._clock = self._saved = time.monotonic()

    def train(self) -> dict[str, Any]:
        """Run to the end and return the facts for the summary, or raise Interrupted."""
        task, devices = self.task, self.devices
        take_steps = compile_steps(task.loss, task.optimizer, devices)
        shared = Shared(task.fixed, devices.replicate(Schedule.of(self.config, self.total)))
        alone = jax.process_count() == 1
        with ExitStack() as stack:
            request = stack.enter_context(StopRequest())
            if is_leader():
                self._open_outputs(stack)
            while not self._finished and not self._stopping:
                validation = self._next_validation()
                room = task.feed.left_in_block(self.step)
                count = min(room, validation - self.step, self._to_checkpoint)
                work = Work.of(task.feed, self.step, count, bool(request.signal))
                self.state, report = take_steps(self.state, shared, devices.split(work))
                self._pending.append((self.step, count, report))
                self.step += count
                self._collect(keep=1)
                if self.step == validation:
                    self._validate()
                self._stopping |= alone and bool(request.signal)
                if self._stopping or (not self._finished and self._checkpoint_is_due()):
                    self._save_latest()
        if self._stopping:  # Even at the last step, since a sweep would otherwise carry on.
            raise Interrupted(
                f"Stopped and saved at step {self.step} of {self.total}. The same command resumes.",
                request.signal or signal.SIGTERM,
            )
        rows = task.feed.order.rows_before(self.step)
        return {
            "best_step": self.standing.best_step,
            "resumed_from": self.resumed.step if self.resumed else None,
            "steps": self.step,
            "dev": self.standing.dev,
            "rows_per_second": round(rows / self.standing.step_seconds, 2),
            "wall_seconds": round(time.monotonic() - self._origin, 1),
        }

    def _open_outputs(self, stack: ExitStack) -> None:
        order, every = self.task.feed.order, self.config.log_every
        self._writer = stack.enter_context(CheckpointWriter(self.run.checkpoints, self.resumed))
        journal = Journal(self.run.path, order, self.step, self.total, every)
        self._journal = stack.enter_context(journal)

    @property
    def _finished(self) -> bool:
        patience = self.config.patience
        return self.step >= self.total or (patience is not None and self.standing.stale >= patience)

    def _next_validation(self) -> int:
        per_epoch, parts = self.task.feed.order.steps_per_epoch, self.config.validations_per_epoch
        return -(-(self.step * parts // per_epoch + 1) * per_epoch // parts)

    @property
    def _to_checkpoint(self) -> int:
        every = self.config.checkpoint_every
        return every - self.step % every if every else self.total

    def _checkpoint_is_due(self) -> bool:
        if self.config.checkpoint_every:
            return self.step % self.config.checkpoint_every == 0
        due = time.monotonic() - self._saved > _CHECKPOINT_SECONDS
        if jax.process_count() == 1:
            return due
        # Clocks differ, and every process must do the same, so now and then they ask the first.
        asking = self.step % (_AGREEMENT_CALLS * self.task.feed.steps_per_call) == 0
        return asking and bool(from_every_process(np.array(due))[0])

    def _collect(self, keep: int) -> None:
        """Read the reports of all but the newest `keep` calls, which keep the device busy."""
        while len(self._pending) > keep:
            first, count, report = self._pending.popleft()
            losses = np.asarray(report.losses)[:count]
            self._stopping |= bool(np.asarray(report.stop))
            now = time.monotonic()
            self.standing.step_seconds += now - self._clock
            self._clock = now
            if not np.isfinite(losses).all():
                self._diverged(first + 1 + int(np.argmin(np.isfinite(losses))))
            if self._journal and self._writer:
                seconds = self.standing.step_seconds - self._seconds_before
                self._journal.losses(first, losses.tolist(), seconds)
                self._writer.check()

    def _validate(self) -> None:
        self._collect(keep=0)
        snapshot = self.task.snapshot(self.state.params)
        metrics, standing = self.task.validate(snapshot), self.standing
        if not np.isfinite([value for value in metrics.values() if value is not None]).all():
            self._diverged(self.step)
        better = not standing.dev or badness(metrics) < badness(standing.dev)
        kept = better or self.config.keep == "last"
        standing.stale = 0 if better else standing.stale + 1
        if kept:
            standing.best_step, standing.dev = self.step, metrics
        if self._journal and self._writer:
            self._journal.validation(self.step, metrics, kept)
            if kept:
                self._writer.save_best(Checkpoint(self.step, snapshot, {"dev": metrics}))
        self._clock = time.monotonic()

    def _save_latest(self) -> None:
        self._collect(keep=0)  # A state is saved only once its losses are known to be finite.
        self._saved = time.monotonic()
        self.standing.wall_seconds = self._saved - self._origin
        arrays = self.devices.localize(self.state.flat())
        if self._writer:
            # Nothing donates the state after a stop, so then it needs no copy.
            arrays = arrays if self._stopping else _copy(arrays)
            self._writer.save_latest(Checkpoint(self.step, arrays, asdict(self.standing)))

    def _diverged(self, step: int) -> None:
        best = self.standing.best_step
        intact = f" The best step so far, {best}, is intact." if best else ""
        raise HumorJaxError(
            f"The loss is not finite at step {step}.{intact} Try a lower train.learning_rate."
        )
