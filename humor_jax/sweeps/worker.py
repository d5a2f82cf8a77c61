"""Training a cell, and the process that trains one after another on its own device.

Nothing imported at the top may import JAX, which reads the environment as it is imported.
"""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from humor_jax.errors import HumorJaxError, Interrupted
from humor_jax.runtime.streams import guard_streams

if TYPE_CHECKING:
    from etils import epath

    from humor_jax.sweeps.grid import Cell

log = logging.getLogger(__name__)


def train_cell(cell: "Cell", data: str | None, out: "epath.Path") -> str | None:
    """Returns why the cell failed, if it did."""
    from humor_jax.stages.recipe import train_recipe

    try:
        train_recipe(cell.recipe, data, out / cell.folder)
    except Exception as error:  # Whatever went wrong, the other cells are still wanted.
        log.error("Failed: %s", error, exc_info=not isinstance(error, HumorJaxError))
        return str(error) or type(error).__name__
    return None


def serve(parent: Connection, environment: dict[str, str]) -> None:
    """Answer each set of arguments with `train_cell`'s result, until the parent hangs up."""
    os.environ.update(environment)
    guard_streams(shared=True)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        from humor_jax.runtime import host

        host.prepare()
        while True:
            cell, data, out = parent.recv()
            label = logging.Formatter("%(cell)s: %(message)s", defaults={"cell": cell.folder})
            for handler in host.log.handlers:
                handler.setFormatter(label)
            parent.send(train_cell(cell, data, out))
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
