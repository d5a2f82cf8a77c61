"""A worker process, which does one job after another on its own device.

The worker sets its environment variables before JAX is imported, because JAX reads them then. So
nothing that this module imports at the top may import JAX.
"""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection

from humor_jax.errors import Interrupted
from humor_jax.runtime.imports import import_requested
from humor_jax.runtime.streams import guard_streams

log = logging.getLogger(__name__)


def serve(parent: Connection, environment: dict[str, str]) -> None:
    """Receive the sweep's data and folder, then answer each job with its result.

    The worker ends when the parent closes the pipe. Between jobs it keeps its encoder, its parsed
    rows, its tokens and its compiled programs.
    """
    os.environ.update(environment)
    guard_streams(shared=True)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        from humor_jax.pretrained.opening import reusing_encoders
        from humor_jax.runtime import host
        from humor_jax.sweeps.runner import run_job
        from humor_jax.sweeps.sources import Sources

        host.prepare()
        import_requested()
        data, out = parent.recv()
        sources = Sources(data)
        with reusing_encoders():
            while True:
                job = parent.recv()
                label = {"cell": job.cell.folder}
                for handler in host.log.handlers:
                    handler.setFormatter(logging.Formatter("%(cell)s: %(message)s", defaults=label))
                parent.send(run_job(job, sources, out))
    except (EOFError, ConnectionError):
        return
    except Interrupted as stop:
        log.info("%s", stop)
        sys.exit(128 + stop.signal)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _stop_with_parent() -> None:
    """Send this worker SIGTERM when the parent dies, so that its cell saves and stops.

    A parent that is killed with SIGKILL has no chance to send that signal itself.
    """
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
