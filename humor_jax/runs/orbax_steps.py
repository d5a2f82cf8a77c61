"""Writing and reading one step's arrays with Orbax, which takes a second to import."""

import asyncio
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from orbax.checkpoint.checkpoint_managers import AnyPreservationPolicy, CustomSteps, LatestN

from humor_jax.files import is_remote

# Orbax and TensorStore give meanings of their own to a backslash, `gs:/`, `..`, `.__lock` and more.
_NOT_PLAIN = re.compile(r"[^\w./ -]|//|\.\.|\.__lock|\.orbax", re.ASCII)


def save(
    folder: epath.Path,
    step: int,
    arrays: dict[str, np.ndarray],
    newest: int,
    spared: Collection[int],
) -> None:
    """Add a step to the folder, which then keeps only its `newest` steps and those `spared`."""
    options = ocp.CheckpointManagerOptions(
        create=False,
        enable_async_checkpointing=False,  # CheckpointWriter says why.
        lightweight_initialize=True,  # Or damage to one step's metadata would hide them all.
        multiprocessing_options=_alone(),
        preservation_policy=AnyPreservationPolicy([LatestN(newest), CustomSteps(spared)]),
    )
    with (
        _plain(folder) as plain,
        ocp.CheckpointManager(plain, options=options, item_handlers=_handler()) as manager,
    ):
        if step in manager.all_steps():
            manager.delete(step)
        manager.save(step, args=ocp.args.PyTreeSave(arrays), force=True)


def restore(item: epath.Path) -> dict[str, np.ndarray]:
    with (
        _plain(item) as plain,
        ocp.Checkpointer(_handler(), multiprocessing_options=_alone()) as checkpointer,
    ):
        return dict(checkpointer.restore(plain))


@contextmanager
def _plain(folder: epath.Path) -> Iterator[epath.Path]:
    """The folder, by a name that Orbax and TensorStore take as it is written."""
    if is_remote(folder) or not _NOT_PLAIN.search(str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="humor-jax-") as scratch:
        Path(scratch, "link").symlink_to(folder, target_is_directory=True)
        yield epath.Path(scratch) / "link"


def _alone() -> Any:
    """A process reads or writes whole arrays, and waits for no other."""
    here = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=here, active_processes={here})


class _NumpyHandler(ocp.type_handlers.NumpyHandler):
    async def deserialize(self, infos: Sequence[Any], args: Sequence[Any]) -> list[np.ndarray]:
        # Orbax closes its event loop at the first failure, and each read that is still under
        # way then prints "Event loop is closed". So let them all end.
        read = super().deserialize
        reads = [read([info], [arg]) for info, arg in zip(infos, args, strict=True)]
        arrays = []
        for outcome in await asyncio.gather(*reads, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            arrays += outcome
        return arrays


def _handler() -> Any:
    # The arrays are copies already. Weights hardly compress, and trying takes time from training.
    return ocp.PyTreeCheckpointHandler(
        use_compression=False,
        multiprocessing_options=_alone(),
        type_handler_registry=ocp.type_handlers.create_type_handler_registry(
            (np.ndarray, _NumpyHandler(deepcopy_host_arrays=False)),
            (jax.Array, ocp.type_handlers.get_type_handler(jax.Array)),  # Or Orbax warns.
        ),
    )
