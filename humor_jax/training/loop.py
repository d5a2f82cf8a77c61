"""The one gradient loop."""

import logging
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any

import jax
import numpy as np

from humor_jax.errors import HumorJaxError, Interrupted
from humor_jax.models.stacks import ByLayer
from humor_jax.runs.checkpoint_writer import CheckpointWriter
from humor_jax.runs.checkpoints import Checkpoint
from humor_jax.runs.folder import RunFolder
from humor_jax.runtime.cluster import from_every_process, is_leader
from humor_jax.training.logger import Callback, Logger
from humor_jax.training.monitor import Monitor, Queued, RunProgress, Validation
from humor_jax.training.prefetch import prefetched
from humor_jax.training.signals import StopRequest
from humor_jax.training.state import (
    TrainState,
)
from humor_jax.training.step import Control
from humor_jax.training.task import Task

_CHECKPOINT_SECONDS = 180
_AGREEMENT_CALLS = 20

log = logging.getLogger(__name__)


def train_loop(
    task: Task,
    run: RunFolder,
    started: float,
    callbacks: Sequence[Callback] = (),
    saving: ExitStack | None = None,
) -> dict[str, Any]:
    """Run to the end and return the facts for the summary, or raise Interrupted.

    Given `saving`, it returns while the last checkpoint is being written, and closing that waits.
    """
    config, calendar, order = task.config, task.calendar, task.feed.order
    devices = task.step.devices

    resumed = run.checkpoints.newest_intact()
    start = resumed.step if resumed else 0
    if len(set(from_every_process(np.array(start)).tolist())) > 1:
        raise HumorJaxError(f"The processes see different checkpoints in {run.path}.")
    progress = RunProgress.from_record(resumed.record if resumed else {})
    started -= progress.wall_seconds

    with ExitStack() as stack:
        # Set up. The step compiles while the weights are read.
        stack.callback(task.programs.cancel)
        task.start_compiling(start)
        state, loaded = task.load(resumed)
        if resumed:
            log.info("Resuming from step %d of %d.", start, calendar.total)
            resumed = resumed._replace(arrays={})
        request, outputs = stack.enter_context(StopRequest()), None
        if is_leader():
            writer = (saving or stack).enter_context(CheckpointWriter(run.checkpoints, resumed))
            logger = stack.enter_context(Logger(run.path, order, start, calendar.total, callbacks))
            outputs = logger, writer
        monitor = Monitor(config, progress, start, calendar.total, outputs)

        def queue_validation(state: TrainState) -> Validation:
            snapshot, wait = task.validate(loaded, state)
            return Validation(ByLayer(devices.localize(snapshot)), wait)

        if config.init_from and not resumed:
            monitor.record_validation(queue_validation(state))

        saved, stopping = time.monotonic(), False
        calls = stack.enter_context(closing(prefetched(task, start)))
        for count, (call, take_steps, batches) in enumerate(calls, 1):
            if monitor.out_of_patience:
                break

            # Step and validate. Both are only queued here, and the monitor reads the call before.
            taken = range(max(0, start - call.start), len(call))
            control = devices.shard(Control.of(taken, bool(request.signal), devices))
            state, results = take_steps(state, loaded.constants, batches, control)
            validation = queue_validation(state) if calendar.validates_after(call.stop) else None
            monitor.add(Queued(call, taken.start, results, validation))

            # Save. A state is saved only once its losses are known to be finite.
            stopping = monitor.stop_wanted or (jax.process_count() == 1 and bool(request.signal))
            if stopping or (call.stop < calendar.total and _is_due(task, call.stop, count, saved)):
                monitor.drain()
                saved = time.monotonic()
                progress.wall_seconds = saved - started
                if monitor.step == call.stop:
                    arrays = task.weights.checkpoint_arrays(state)
                    if outputs:
                        writer.save_latest(Checkpoint(call.stop, arrays, asdict(progress)))
                    del arrays
            if stopping:
                break
        monitor.drain()

    if stopping:  # Even at the last step, since a sweep would otherwise carry on.
        raise Interrupted(
            f"Stopped and saved at step {monitor.step} of {calendar.total}. "
            "The same command resumes.",
            request.signal or signal.SIGTERM,
        )
    return {
        "best_step": progress.best_step,
        "resumed_from": start if resumed else None,
        "steps": monitor.step,
        "dev": progress.dev,
        "interval": progress.interval,
        "rows_per_second": round(order.rows_before(monitor.step) / progress.step_seconds, 2),
        "wall_seconds": round(time.monotonic() - started, 1),
    }


def _is_due(task: Task, step: int, calls: int, saved: float) -> bool:
    if task.config.checkpoint_every:
        return step % task.config.checkpoint_every == 0
    due = time.monotonic() - saved > _CHECKPOINT_SECONDS
    if jax.process_count() == 1:
        return due
    # Clocks differ, and every process must do the same, so now and then they ask the first.
    return calls % _AGREEMENT_CALLS == 0 and bool(from_every_process(np.array(due))[0])
