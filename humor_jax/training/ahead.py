"""Keeping the host ahead of the devices: compiling, packing and transfer, in threads."""

import os
import threading
from collections import deque
from collections.abc import Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile
from typing import Any, Self

import jax

from humor_jax.batching.batch import TrainBatch
from humor_jax.training.task import Task

_CALLS_AHEAD = 2


class Ahead:
    """Entering it starts to compile the run's shapes, in the order in which they are needed."""

    def __init__(self, task: Task, start: int) -> None:
        self._task, self._start = task, start
        self._programs: dict[Hashable, Future[Any]] = {}
        self._lock, self._closing = threading.Lock(), False
        # Half the cores, since the weights are being read and then steps taken meanwhile.
        self._compilers = ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2), "compile")
        self._packer = ThreadPoolExecutor(1, "pack")

    def __enter__(self) -> Self:
        if (first := next(self._task.calendar.calls(self._start), None)) is not None:
            self._program(first, jax.tree.map(lambda x: x.shape, self._task.feed(first)))
            self._compilers.submit(self._survey)
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        for pool in self._packer, self._compilers:
            pool.shutdown(wait=False, cancel_futures=True)

    def __iter__(self) -> Iterator[tuple[range, Any, TrainBatch]]:
        """Each call's steps, its compiled program, and its batches on the devices."""
        queue: deque[Future[tuple[range, Future[Any], TrainBatch]]] = deque()
        calls = self._task.calendar.calls(self._start)
        while True:
            while len(queue) <= _CALLS_AHEAD and (call := next(calls, None)) is not None:
                queue.append(self._packer.submit(self._pack, call))
            if not queue:
                return
            call, program, batches = queue.popleft().result()
            yield call, program.result(), batches

    def _pack(self, call: range) -> tuple[range, Future[Any], TrainBatch]:
        batches = self._task.feed(call)
        program = self._program(call, jax.tree.map(lambda x: x.shape, batches))
        return call, program, self._task.step.devices.shard(batches)

    def _program(self, call: range, shape: Hashable) -> Future[Any]:
        with self._lock:
            if shape not in self._programs:
                self._programs[shape] = self._compilers.submit(
                    lambda: self._task.lower(call).compile()
                )
            return self._programs[shape]

    def _survey(self) -> None:
        """A shape that first comes later is compiled when it comes."""
        task, seen = self._task, set()
        calls = takewhile(lambda _: not self._closing, task.calendar.surveyed(self._start))
        with suppress(RuntimeError):  # The run has ended, and the pool takes no more.
            for call in calls:
                if (shape := task.feed.shape(call)) not in seen:
                    seen.add(shape)
                    self._program(call, jax.tree.map(lambda x: x.shape, task.feed(call)))
            if lower := task.lower_validation:
                self._compilers.submit(lambda: lower().compile())  # JAX keeps it for the call.
