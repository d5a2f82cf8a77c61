"""The training loop, which every recipe that is trained by gradient descent runs through."""

import logging
import signal
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import jax
import numpy as np

from humor_jax.batching.batch import TrainBatch
from humor_jax.errors import HumorJaxError, Interrupted
from humor_jax.runs.checkpoint_writer import CheckpointWriter
from humor_jax.runs.checkpoints import Checkpoint
from humor_jax.runs.folder import RunFolder
from humor_jax.runtime.cluster import from_every_process, is_leader
from humor_jax.training.compiling import Programs
from humor_jax.training.logger import Callback, Logger
from humor_jax.training.monitor import Monitor, Queued, RunProgress, Validation, Writers
from humor_jax.training.setup import Task
from humor_jax.training.signals import StopRequest
from humor_jax.training.state import TrainState
from humor_jax.training.step import Control

_CHECKPOINT_SECONDS = 180
_CALLS_BETWEEN_CLOCK_CHECKS = 20  # This applies only when several processes train together.
_CALLS_PACKED_AHEAD = 2

log = logging.getLogger(__name__)


def train_loop(
    task: Task, run: RunFolder, started: float, callbacks: Sequence[Callback] = ()
) -> dict[str, Any]:
    """Train from the run's newest checkpoint to the last step, and return the run's figures.

    Every checkpoint has been written by the time this returns. After SIGTERM or Ctrl-C it saves
    the state and raises `Interrupted`. `started` is when the run began, on `time.monotonic`.
    """
    config, calendar, devices = task.config, task.calendar, task.step.devices

    resumed = run.checkpoints.newest_intact()
    start = resumed.step if resumed else 0
    if len(set(from_every_process(np.array(start)).tolist())) > 1:
        raise HumorJaxError(f"The processes see different checkpoints in {run.path}.")
    progress = RunProgress.from_record(resumed.record if resumed else {})
    started -= progress.wall_seconds

    with Programs(task, start) as programs:
        state, constants = task.load(resumed)  # The step compiles while the weights are read.
        if resumed:
            log.info("Resuming from step %d of %d.", start, calendar.total)
            resumed = resumed._replace(arrays={})  # The host's copy of the arrays can be freed.

        def queue_validation(state: TrainState) -> Validation:
            programs.wait_for_validation()
            snapshot = task.weights.snapshot(state, constants)
            wait = task.validator(constants.fixed | snapshot)
            return Validation(task.weights.stored(snapshot, constants), wait)

        def checkpoint(state: TrainState) -> Checkpoint:
            progress.wall_seconds = time.monotonic() - started
            return Checkpoint(monitor.step, task.weights.resumable(state), asdict(progress))

        def must_stop() -> bool:
            # Several processes learn of a signal through the step, so that they all stop together.
            return monitor.stop_wanted or (jax.process_count() == 1 and bool(request.signal))

        with StopRequest() as request:
            with (
                _open_writers(task, run, resumed, callbacks) as writers,
                ThreadPoolExecutor(1, "pack") as packer,
            ):
                monitor = Monitor(config, progress, start, calendar.total, writers)
                if config.init_from and not resumed:
                    monitor.record_validation(queue_validation(state))

                saved, calls = time.monotonic(), _prefetched(task, start, programs, packer)
                for count, (call, take_steps, batches) in enumerate(calls, 1):
                    if monitor.out_of_patience:
                        break

                    # The steps and the validation are only queued here. The monitor reads the
                    # results of the previous call, so the devices never wait for the host.
                    taken = range(max(0, start - call.start), len(call))
                    control = devices.shard(Control.of(taken, bool(request.signal), devices))
                    state, results = take_steps(state, constants, batches, control)
                    validates = calendar.validates_after(call.stop)
                    validation = queue_validation(state) if validates else None
                    monitor.add(Queued(call, taken.start, results, validation))

                    if must_stop():
                        break
                    if call.stop < calendar.total and _is_save_due(task, call.stop, count, saved):
                        monitor.drain()  # A state is saved only if all its losses were finite.
                        monitor.save(checkpoint(state))
                        saved = time.monotonic()
                monitor.drain()

            # A signal raises `Interrupted` even after the last step. Otherwise a sweep would ignore
            # the signal and start its next run.
            if must_stop():
                last = checkpoint(state)
                if is_leader():
                    run.checkpoints.write("latest", last)
                raise Interrupted(
                    f"Stopped and saved at step {last.step} of {calendar.total}. "
                    "The same command resumes the run.",
                    request.signal or signal.SIGTERM,
                )

    rows = task.feed.order.rows_before(monitor.step)
    return {
        "best_step": progress.best_step,
        "resumed_from": start if resumed else None,
        "steps": monitor.step,
        "dev": progress.dev,
        "interval": progress.interval,
        "rows_per_second": round(rows / progress.step_seconds, 2),
        "wall_seconds": round(time.monotonic() - started, 1),
    }


@contextmanager
def _open_writers(
    task: Task, run: RunFolder, resumed: Checkpoint | None, callbacks: Sequence[Callback]
) -> Iterator[Writers | None]:
    """Open the run's log and its checkpoint writer. Only the first process has them."""
    if not is_leader():
        yield None
        return
    start = resumed.step if resumed else 0
    with (
        CheckpointWriter(run.checkpoints, resumed) as writer,
        Logger(run.path, task.feed.order, start, task.calendar.total, callbacks) as logger,
    ):
        yield Writers(logger, writer)


def _prefetched(
    task: Task, start: int, programs: Programs, packer: ThreadPoolExecutor
) -> Iterator[tuple[range, Any, TrainBatch]]:
    """Yield each call's step numbers, its compiled program, and its batches on the devices."""

    def pack(call: range) -> tuple[range, Future[Any], TrainBatch]:
        batches = task.feed(call)
        return call, programs.step(call, batches), task.step.devices.shard(batches)

    calls, queue = task.calendar.calls(start), deque[Future[Any]]()
    while True:
        while len(queue) <= _CALLS_PACKED_AHEAD and (call := next(calls, None)) is not None:
            queue.append(packer.submit(pack, call))
        if not queue:
            return
        steps, program, batches = queue.popleft().result()
        yield steps, program.result(), batches


def _is_save_due(task: Task, step: int, calls: int, saved: float) -> bool:
    if task.config.checkpoint_every:
        return step % task.config.checkpoint_every == 0
    is_due = time.monotonic() - saved > _CHECKPOINT_SECONDS
    if jax.process_count() == 1:
        return is_due
    # All processes must save at the same step, so every few calls they take process 0's answer.
    asks = calls % _CALLS_BETWEEN_CLOCK_CHECKS == 0
    return asks and bool(from_every_process(np.array(is_due))[0])
