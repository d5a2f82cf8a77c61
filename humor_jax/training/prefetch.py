"""Packing batches and sending them to the devices in a thread, ahead of the steps."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from humor_jax.batching.batch import TrainBatch
from humor_jax.training.task import Task

_CALLS_AHEAD = 2


def prefetched(task: Task, start: int) -> Generator[tuple[range, Any, TrainBatch], None, None]:
    """Each call's steps, its compiled program, and its batches on the devices."""

    def pack(call: range) -> tuple[range, Future[Any], TrainBatch]:
        batches = task.feed(call)
        return call, task.program(call, batches), task.step.devices.shard(batches)

    queue: deque[Future[tuple[range, Future[Any], TrainBatch]]] = deque()
    calls = task.calendar.calls(start)
    with ThreadPoolExecutor(1, "pack") as packer:
        while True:
            while len(queue) <= _CALLS_AHEAD and (call := next(calls, None)) is not None:
                queue.append(packer.submit(pack, call))
            if not queue:
                return
            call, program, batches = queue.popleft().result()
            yield call, program.result(), batches
