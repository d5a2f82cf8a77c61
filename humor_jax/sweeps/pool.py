"""Jobs side by side: handing each to a free worker, and stopping them all on a signal."""

import logging
import multiprocessing
import signal
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from typing import TYPE_CHECKING

from etils import epath

from humor_jax.errors import Interrupted
from humor_jax.sweeps.jobs import CellJob, JobQueue
from humor_jax.sweeps.worker import serve

if TYPE_CHECKING:
    from humor_jax.data.sources import Data

_POLL_SECONDS = 0.5
_STOPS = (signal.SIGINT, signal.SIGTERM)

log = logging.getLogger(__name__)


class _Worker:
    def __init__(self, environment: dict[str, str], data: "Data | None", out: epath.Path) -> None:
        context = multiprocessing.get_context("spawn")  # JAX does not survive a fork.
        self.environment = environment
        self.is_busy = False  # Whether `last` still holds the device.
        self.last: CellJob | None = None
        self.unfinished: dict[int, CellJob] = {}  # By number: `last`, and any cell being saved.
        self._given = 0
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, environment))
        self.process.start()
        theirs.close()
        self._sweep = data, out

    def give(self, job: CellJob) -> None:
        self._given += 1
        self.is_busy, self.last, self.unfinished[self._given] = True, job, job
        with suppress(ConnectionError):  # That a worker has died is found on reading its answer.
            if self._given == 1:  # Not sooner, since sending frames waits for the process to start.
                self.pipe.send(self._sweep)
            self.pipe.send((self._given, job))

    def read_answer(self, queue: JobQueue) -> int | None:
        """Returns the process's exit status if it has ended."""
        try:
            answer = self.pipe.recv()
        except (EOFError, ConnectionError):
            self.close()
            return self.process.exitcode or 0
        if answer is None:
            self.is_busy = False
        else:
            number, failure = answer
            queue.finish(self.unfinished.pop(number), failure)
        return None

    def close(self) -> None:
        """Hang up, and wait until the device is free."""
        self.pipe.close()
        self.process.join()


def run_side_by_side(
    queue: JobQueue, data: "Data | None", out: epath.Path, environments: list[dict[str, str]]
) -> None:
    """Do the jobs that need only one device, in a process for each environment."""
    workers, stops = list[_Worker](), list[int]()
    with ExitStack() as stack:
        for number in _STOPS:
            previous = signal.signal(number, lambda number, _: stops.append(number))
            stack.callback(signal.signal, number, previous)
        stack.callback(_stop, workers)
        count = sum(not job.needs_several_devices for job in queue.waiting)
        workers += [_Worker(environment, data, out) for environment in environments[:count]]
        while not stops:
            for worker in workers:
                running = [other.last for other in workers if other.is_busy and other.last]
                if not worker.is_busy and (job := queue.take_for_worker(worker.last, running)):
                    worker.give(job)
            if not (pipes := [own.pipe for own in workers if own.is_busy or own.unfinished]):
                break
            ready = wait(pipes, _POLL_SECONDS)
            for place, worker in enumerate(workers):
                if worker.pipe not in ready or (status := worker.read_answer(queue)) is None:
                    continue
                if (signalled := -status if status < 0 else status - 128) in _STOPS:
                    stops.append(signalled)
                    break
                workers[place] = _Worker(worker.environment, data, out)
                for job in worker.unfinished.values():
                    queue.finish(job, f"Its process crashed ({_describe(status)}).")
    if stops:
        raise Interrupted("Stopped the sweep's workers. The same command resumes.", stops[0])


def _stop(workers: list[_Worker]) -> None:
    for worker in workers:
        if worker.is_busy:
            worker.process.terminate()
    for worker in workers:
        worker.close()


def _describe(status: int) -> str:
    return f"exit status {status}" if status >= 0 else f"{signal.strsignal(-status)}"
