"""Cells side by side: handing each to a free worker, and stopping them all on a signal."""

import logging
import multiprocessing
import signal
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from pathlib import Path

from etils import epath

from humor_jax.errors import Interrupted
from humor_jax.sweeps.grid import Cell
from humor_jax.sweeps.worker import serve

_POLL_SECONDS = 0.5
_STOPS = (signal.SIGINT, signal.SIGTERM)

log = logging.getLogger(__name__)


class _Worker:
    def __init__(self, environment: dict[str, str]) -> None:
        context = multiprocessing.get_context("spawn")  # JAX does not survive a fork.
        self.environment = environment
        self.cell: Cell | None = None
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, environment))
        self.process.start()
        theirs.close()

    def close(self) -> None:
        """Hang up, and wait until the device is free."""
        self.pipe.close()
        self.process.join()


def train_side_by_side(
    cells: Sequence[Cell], data: str | None, out: epath.Path, environments: list[dict[str, str]]
) -> dict[Path, str]:
    """Train the cells in a process for each environment. Returns why each that failed did."""
    waiting, failures, stops = list(cells), {}, list[int]()
    workers: list[_Worker] = []
    encoded: set[str | None] = {None}
    with ExitStack() as stack:
        for number in _STOPS:
            previous = signal.signal(number, lambda number, _: stops.append(number))
            stack.callback(signal.signal, number, previous)
        stack.callback(_stop, workers)
        workers += map(_Worker, environments[: len(cells)])
        while not stops and (waiting or any(worker.cell for worker in workers)):
            for worker in workers:
                running = [other.cell for other in workers if other.cell]
                if not worker.cell and (cell := _next_cell(waiting, running, out, encoded)):
                    waiting.remove(cell)
                    log.info(
                        "Cell %d of %d: %s", len(cells) - len(waiting), len(cells), cell.folder
                    )
                    worker.cell = cell
                    with suppress(ConnectionError):  # A worker that has died is found below.
                        worker.pipe.send((cell, data, out))
            ready = wait([worker.pipe for worker in workers if worker.cell], _POLL_SECONDS)
            for place, worker in enumerate(workers):
                if worker.pipe not in ready or not worker.cell:
                    continue
                try:
                    failure = worker.pipe.recv()
                except (EOFError, ConnectionError):
                    worker.close()
                    status = worker.process.exitcode or 0
                    if (signalled := -status if status < 0 else status - 128) in _STOPS:
                        stops.append(signalled)
                        break
                    failure = f"Its process crashed ({_describe(status)})."
                    log.error("%s: %s", worker.cell.folder, failure)
                    workers[place] = _Worker(worker.environment)
                if failure:
                    failures[worker.cell.folder] = failure
                else:
                    encoded.add(worker.cell.frozen_features)
                worker.cell = None
    if stops:
        raise Interrupted("Stopped the sweep's workers. The same command resumes.", stops[0])
    return failures


def _next_cell(
    waiting: list[Cell], running: list[Cell], out: epath.Path, encoded: set[str | None]
) -> Cell | None:
    """The first whose frozen features no other is encoding. That is over once metrics begin."""
    for cell in running:
        if cell.frozen_features not in encoded and (out / cell.folder / "metrics.jsonl").exists():
            encoded.add(cell.frozen_features)
    encoding = {cell.frozen_features for cell in running} - encoded
    return next((cell for cell in waiting if cell.frozen_features not in encoding), None)


def _stop(workers: list[_Worker]) -> None:
    for worker in workers:
        if worker.cell:
            worker.process.terminate()
    for worker in workers:
        worker.close()


def _describe(status: int) -> str:
    return f"exit status {status}" if status >= 0 else f"{signal.strsignal(-status)}"
