"""Doing a sweep's jobs, and the process that does one after another on its own device.

Nothing imported at the top may import JAX, which reads the environment as it is imported.
"""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Self

from humor_jax.errors import HumorJaxError, Interrupted
from humor_jax.runtime.imports import import_requested
from humor_jax.runtime.streams import guard_streams

if TYPE_CHECKING:
    from etils import epath

    from humor_jax.data.sources import Data
    from humor_jax.sweeps.jobs import CellJob

log = logging.getLogger(__name__)


class Runner:
    """Does jobs in this process, which keeps its encoder, rows and programs between them."""

    def __init__(self, data: "Data | None", out: "epath.Path") -> None:
        self._data, self._out, self._held = data, out, ExitStack()

    def __enter__(self) -> Self:
        from humor_jax.pretrained.opening import reusing_encoders
        from humor_jax.stages.series import Series

        self._held.enter_context(reusing_encoders())
        self._series = self._held.enter_context(Series())
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def start(self, job: "CellJob") -> Future:
        """Return once the device is free. A trained cell may still be being saved."""
        from humor_jax.sweeps.scores import rows_for, score

        run, ended = self._out / job.cell.folder, Future[None]()
        try:
            if job.action == "train":
                return self._series.train(job.recipe, self._data, run)
            source = self._series.source_of(job.recipe, self._data)
            score(run, rows_for(job.recipe, source, job.action), job.action)
            ended.set_result(None)
        except Exception as error:  # Whatever went wrong, the other cells are still wanted.
            ended.set_exception(error)
        return ended


def failure_of(job: Future) -> str | None:
    """Wait for a job to end, and say why it failed, if it did."""
    if (error := job.exception()) is None:
        return None
    if not isinstance(error, HumorJaxError):
        log.error("An unexpected error:", exc_info=error)
    traceback.clear_frames(error.__traceback__)  # They would keep the cell's arrays on the device.
    return str(error) or type(error).__name__


def serve(parent: Connection, environment: dict[str, str]) -> None:
    """Receive the data and the sweep's folder, then numbered jobs, until the parent hangs up.

    Each job gets two answers, in either order: None when the next may start, and its number with
    its failure when it has ended.
    """
    sending = threading.Lock()

    def send(message: object) -> None:
        with sending, suppress(ConnectionError):
            parent.send(message)

    def report(number: int, job: Future) -> None:
        send((number, failure_of(job)))

    os.environ.update(environment)
    guard_streams(shared=True)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        from humor_jax.runtime import host

        host.prepare()
        import_requested()
        with Runner(*parent.recv()) as runner:
            while True:
                number, job = parent.recv()
                label = logging.Formatter(
                    "%(cell)s: %(message)s", defaults={"cell": job.cell.folder}
                )
                for handler in host.log.handlers:
                    handler.setFormatter(label)
                runner.start(job).add_done_callback(partial(report, number))
                send(None)
    except (EOFError, ConnectionError):
        return
    except Interrupted as stop:
        log.info("%s", stop)
        sys.exit(128 + stop.signal)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _stop_with_parent() -> None:
    """A parent that was killed outright could not ask its workers to save and stop."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
