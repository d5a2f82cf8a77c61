"""Running jobs side by side: handing each to a free worker, and stopping them all on a signal."""

import multiprocessing
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from typing import TYPE_CHECKING

from etils import epath

from humor_jax.errors import HumorJaxError, Interrupted
from humor_jax.sweeps.jobs import CellJob, JobQueue, JobResult
from humor_jax.sweeps.worker import serve

if TYPE_CHECKING:
    from humor_jax.data.sources import Data

_POLL_SECONDS = 0.5
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_STOPPED = "Stopped the sweep's workers. The same command resumes."


class _Worker:
    """The parent's end of a worker process."""

    def __init__(self, environment: dict[str, str], data: "Data | None", out: epath.Path) -> None:
        context = multiprocessing.get_context("spawn")  # JAX does not survive a fork.
        self.environment, self._sweep = environment, (data, out)
        self.job: CellJob | None = None  # The job that it is doing now.
        self.last: CellJob | None = None  # The job that it was given most recently.
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, environment))
        self.process.start()
        theirs.close()

    def give(self, job: CellJob) -> None:
        # If the process has died, `result` finds that out.
        with suppress(ConnectionError):
            # Large data frames fill the pipe, so sending them waits for the process to start.
            # Leaving that until now lets all the workers start at the same time.
            if self.last is None:
                self.pipe.send(self._sweep)
            self.pipe.send(job)
        self.job = self.last = job

    def result(self) -> JobResult | None:
        """The result of its job, or None if the process ended without one."""
        self.job = None
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.pipe.close()
            self.process.join()
            return None


def run_side_by_side(
    queue: JobQueue, data: "Data | None", out: epath.Path, environments: list[dict[str, str]]
) -> None:
    """Do the jobs that need only one device, in a worker process for each environment."""
    workers: list[_Worker] = []
    with _noting_signals() as signals:
        try:
            for environment in environments:
                workers.append(_Worker(environment, data, out))
            while not signals and _hand_out(queue, workers):
                ready = wait([worker.pipe for worker in workers if worker.job], _POLL_SECONDS)
                for place, worker in enumerate(workers):
                    if signals or worker.pipe not in ready or (job := worker.job) is None:
                        continue
                    if (result := worker.result()) is None:
                        result = _crash(worker.process.exitcode or 0)
                        workers[place] = _Worker(worker.environment, data, out)
                    queue.finish(job, result)
        finally:
            _stop(workers, signals)
    if signals:
        raise Interrupted(_STOPPED, signals[0])


def _hand_out(queue: JobQueue, workers: Sequence[_Worker]) -> bool:
    """Give a job to each free worker that can have one. Returns whether any worker is busy."""
    for worker in workers:
        running = [other.job for other in workers if other.job]
        if not worker.job and (job := queue.take_for_worker(worker.last, running)):
            worker.give(job)
    return any(worker.job for worker in workers)


def _crash(status: int) -> JobResult:
    """Return the error for a job whose process died. SIGINT or SIGTERM stops the whole sweep."""
    if (number := -status if status < 0 else status - 128) in _STOP_SIGNALS:
        raise Interrupted(_STOPPED, number)
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return JobResult(error=HumorJaxError(f"Its process crashed ({cause})."))


def _stop(workers: Sequence[_Worker], signals: list[int]) -> None:
    """Ask busy workers to save and stop, and wait for them all. A second Ctrl-C kills them."""
    for worker in workers:
        if worker.job or worker.last is None:  # One that never had a job may still be starting.
            worker.process.terminate()
        worker.pipe.close()
    for worker in workers:
        while worker.process.is_alive():
            if signal.SIGINT in signals[1:]:
                worker.process.kill()
            worker.process.join(_POLL_SECONDS)


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in a list, so that neither interrupts the bookkeeping."""
    signals: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, _: signals.append(number))
        for number in _STOP_SIGNALS
        if threading.current_thread() is threading.main_thread()  # No other may handle signals.
    }
    try:
        yield signals
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
