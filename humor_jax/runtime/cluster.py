"""Joining the processes of a distributed job, and stopping them all when one fails."""

import atexit
import itertools
import os
import re
import socket
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from typing import Any

import jax
import numpy as np

# Processes announce failures in the coordinator's key-value store, which JAX has not made public.
# A collective cannot do it, because it would pair up with whichever one the others are waiting in.
from jax._src.distributed import global_state
from jax.experimental import multihost_utils

from humor_jax.errors import HumorJaxError
from humor_jax.runtime.streams import point_at_null

_FAILURES = "humor_jax/failures"
_STAGE_MILLISECONDS = 7 * 24 * 3600 * 1000  # In effect no limit. Heartbeats find a dead process.
_POLL_SECONDS = 1
_GRACE_SECONDS = 10  # Time for a failing process to finish the checkpoint that it is writing.

_stages = itertools.count()


class _SharedError(HumorJaxError):
    """An error that every process is already raising, so it need not be announced again."""


class _Watcher(threading.Thread):
    """A thread that ends this process once any process has failed.

    The main thread cannot do it, because it may be stuck in a collective.
    """

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.leaving = threading.Event()

    def run(self) -> None:
        while True:
            leaving = self.leaving.wait(_POLL_SECONDS)
            if failure := _first_failure(_FAILURES):
                break
            if leaving:
                return
        self.leaving.wait(_GRACE_SECONDS)
        print(f"Error: {failure}", file=sys.stderr, flush=True)
        point_at_null(2)  # A waiting collective would print errors as the other processes exit.
        try:
            # This waits for the others, which would abort if the coordinator exited first.
            jax.distributed.shutdown()
        finally:
            os._exit(2)

    def finish(self) -> None:
        self.leaving.set()
        self.join()


_watcher = _Watcher()


def join_cluster(coordinator: str | None, processes: int | None, index: int | None) -> None:
    """Join the job at the given address, or else the one that SLURM or a TPU pod describes."""
    if len({value is None for value in (coordinator, processes, index)}) > 1:
        raise HumorJaxError("--coordinator, --processes and --process-id go together.")
    address = os.environ.get("JAX_COORDINATOR_ADDRESS") if coordinator is None else coordinator
    # JAX's own SIGTERM handling would compete with the training loop's.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            address,
            processes,
            index,
            local_device_ids=None if coordinator else _slurm_gpus(),
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=None if address is None else _bind_address(address),
        )
    except (ValueError, RuntimeError) as error:
        raise HumorJaxError(f"Could not join the cluster: {error}") from error
    if jax.distributed.is_initialized():
        _watcher.start()
        atexit.register(_watcher.finish)


def _bind_address(coordinator: str) -> str:
    """Return the address on which process 0 listens. By default JAX would use every interface."""
    match = re.fullmatch(r"([\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})", coordinator)
    if not match or not 0 < int(match[2]) < 2**16:
        raise HumorJaxError(
            f"The coordinator's address is {coordinator!r}. It must be HOST:PORT, with a port "
            "from 1 to 65535, such as node0:9000."
        )
    if chosen := os.environ.get("JAX_COORDINATOR_BIND_ADDRESS"):
        return chosen
    host, port = match.groups()
    try:
        found = socket.gethostbyname(host)
    except OSError:
        return coordinator  # IPv6, or a name that is not published yet: gRPC resolves it.
    # Debian gives a machine's own name the address 127.0.1.1, which no other machine can reach.
    unreachable = ip_address(found).is_loopback and host not in (found, "localhost")
    return f"[::]:{port}" if unreachable else f"{found}:{port}"


def _slurm_gpus() -> list[int] | None:
    """Return this SLURM task's share of the visible GPUs, as their indices.

    By default JAX would give the task one GPU, however many it was granted. A result of None leaves
    the choice to JAX, and an empty list means every GPU that is visible.
    """
    env = os.environ
    if "SLURM_LOCALID" not in env or "JAX_LOCAL_DEVICE_IDS" in env:
        return None
    layout = env.get("SLURM_STEP_TASKS_PER_NODE") or env.get("SLURM_TASKS_PER_NODE", "1")
    tasks = max(int(group.partition("(")[0]) for group in layout.split(","))  # As in 2(x3),1.
    visible, asked = (
        len(re.findall(r"[^,]+", env.get("CUDA_VISIBLE_DEVICES", ""))),
        _gpus_per_task(),
    )
    if tasks == 1 or (visible <= asked if asked else 0 < visible < tasks):
        return list(range(visible))  # SLURM has hidden the other tasks' GPUs, or there are none.
    share = asked or max(1, visible // tasks)
    first = share * int(env["SLURM_LOCALID"])
    return [gpu % visible if visible else gpu for gpu in range(first, first + share)]


def _gpus_per_task() -> int:
    """Return the N of --gpus-per-task=[TYPE:]N or --tres-per-task=gres/gpu[:TYPE]=N, or else 0."""
    requests = re.findall(r"[^,]+", os.environ.get("SLURM_GPUS_PER_TASK", ""))
    requests = requests or re.findall(
        r"gres[/:]gpu[^,;]*", os.environ.get("SLURM_TRES_PER_TASK", "")
    )
    counts = [re.split("[:=]", request)[-1] for request in requests]
    return sum(int(count) if count.isdigit() else 1 for count in counts)


def is_leader() -> bool:
    """Whether this is process 0, the only one that writes to the run's folder."""
    return jax.process_index() == 0


def from_every_process(value: np.ndarray) -> np.ndarray:
    """Stack every process's value along a new first axis. All processes must call this."""
    if jax.process_count() == 1:
        return value[None]
    return np.asarray(multihost_utils.process_allgather(value))


@contextmanager
def together() -> Iterator[None]:
    """Make the processes wait for each other at the end of a block, and share any failure.

    If the block failed on one process, all of them raise the same HumorJaxError. When the job was
    started by the `humor-jax` command, that failure also ends every process, so the caller must not
    catch the error and carry on.
    """
    if not jax.distributed.is_initialized():
        yield
        return
    own = None
    try:
        yield
    except _SharedError:
        raise
    except Exception as error:
        own = error
    stage = next(_stages)
    if own is not None:
        _announce(f"{_FAILURES}/{stage}", own)
    _client().wait_at_barrier(f"humor_jax/stage-{stage}", _STAGE_MILLISECONDS)
    if own is not None and not isinstance(own, HumorJaxError | OSError):
        raise own  # A bug keeps its traceback, on the process that met it.
    if failure := _first_failure(f"{_FAILURES}/{stage}"):
        raise _SharedError(failure) from own


def end_job(error: BaseException) -> None:
    """In a cluster, end every process with this error's message and exit status 2."""
    if _watcher.is_alive():
        if isinstance(error, Exception) and not isinstance(error, HumorJaxError | OSError):
            traceback.print_exception(error)
        _announce(f"{_FAILURES}/last", error)
        _watcher.finish()


def _announce(folder: str, error: BaseException) -> None:
    index, message = global_state.process_id, str(error)
    if not isinstance(error, HumorJaxError | OSError):
        message = f"Process {index} ended with {error!r}."
    content = message.encode(errors="backslashreplace")
    _client().key_value_set_bytes(f"{folder}/{index:06}", content)


def _first_failure(folder: str) -> str | None:
    failures = _client().key_value_dir_get_bytes(folder)
    return min(failures)[1].decode() if failures else None


def _client() -> Any:
    return global_state.client
