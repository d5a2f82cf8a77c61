"""The processes of one job, on one machine or several."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental import multihost_utils

from humor_jax.errors import HumorJaxError


def join_cluster(coordinator: str | None, processes: int | None, index: int | None) -> None:
    """Join other processes: at the address given, or as SLURM or a TPU pod describes them."""
    if len({value is None for value in (coordinator, processes, index)}) > 1:
        raise HumorJaxError("--coordinator, --processes and --process-id go together.")
    # JAX's own SIGTERM handling would compete with the training loop's.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            index,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,
        )
    except (ValueError, RuntimeError) as error:
        raise HumorJaxError(f"Could not join the cluster: {error}") from error


def is_leader() -> bool:
    """Whether this is the process that writes."""
    return jax.process_index() == 0


def from_every_process(value: np.ndarray) -> np.ndarray:
    """Every process's value, stacked. All processes wait here for each other."""
    if jax.process_count() == 1:
        return value[None]
    return np.asarray(multihost_utils.process_allgather(value))


@contextmanager
def together() -> Iterator[None]:
    """Every process runs the block, and waits at its end for the others."""
    yield
    from_every_process(np.zeros(()))
