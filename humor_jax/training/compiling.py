"""Compiling a run's programs in background threads, while it reads its weights and takes steps."""

import os
import threading
from collections.abc import Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Self

import jax

from humor_jax.batching.batch import TrainBatch
from humor_jax.training.setup import Task

# Half the cores are left for reading the weights and for taking steps.
_THREADS = max(1, (os.cpu_count() or 1) // 2)


class Programs:
    """A context manager that compiles the programs that a run needs from step `start` on.

    Entering it starts the compilations. Leaving it cancels those that have not begun, so the
    process need not wait for them.
    """

    def __init__(self, task: Task, start: int) -> None:
        self._task, self._start = task, start
        self._steps: dict[Hashable, Future[Any]] = {}
        self._lock, self._is_closed = threading.Lock(), False
        self._pool = ThreadPoolExecutor(_THREADS, "compile")

    def __enter__(self) -> Self:
        task, submit = self._task, self._pool.submit
        if (first := next(task.calendar.calls(self._start), None)) is not None:
            self.step(first, task.feed(first))
        # JAX keeps these compiled programs, and finds them when they are first called.
        self._validation = [
            submit(lambda: task.weights.lower_snapshot().compile()),
            submit(lambda: task.validator.encoder_calls and task.lower_validation().compile()),
        ]
        submit(self._compile_later_shapes)
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)

    def step(self, call: range, batches: TrainBatch) -> Future[Any]:
        """Return a future of the compiled step for a call. Each shape is compiled only once."""
        shapes = jax.tree.map(lambda x: x.shape, batches)
        with self._lock:
            if shapes not in self._steps:
                self._steps[shapes] = self._pool.submit(lambda: self._task.lower(call).compile())
            return self._steps[shapes]

    def wait_for_validation(self) -> None:
        """Wait for validation's programs. Calling one too early would compile it a second time."""
        wait(self._validation)

    def _compile_later_shapes(self) -> None:
        """Compile the step for each shape among the next calls.

        A shape that first appears after those calls is compiled when the run reaches it.
        """
        feed, seen = self._task.feed, set()
        for call in self._task.calendar.surveyed(self._start):
            if self._is_closed:
                return
            if (shape := feed.shape(call)) not in seen:
                seen.add(shape)
                self.step(call, feed(call))
