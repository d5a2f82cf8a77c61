"""Writing and reading one step's arrays with Orbax.

Orbax takes a second to import, so this module is imported only when a checkpoint is needed.
"""

import asyncio
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from orbax.checkpoint.checkpoint_managers import AnyPreservationPolicy, CustomSteps, LatestN

from humor_jax.errors import HumorJaxError
from humor_jax.files import is_remote

# Orbax and TensorStore give meanings of their own to a backslash, `gs:/`, `..`, `.__lock` and more.
_NOT_PLAIN = re.compile(r"[^\w./ -]|//|\.\.|\.__lock|\.orbax", re.ASCII)
_RESERVED = re.compile(r"\.__lock|\.orbax-checkpoint-tmp")  # They name their own files with these.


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
        enable_async_checkpointing=False,  # CheckpointWriter has its own thread for that.
        lightweight_initialize=True,  # Otherwise one step's damaged metadata hides every step.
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
    """Yield a path to the folder that Orbax and TensorStore cannot misread.

    A path with unusual characters is replaced by a temporary symbolic link. Windows does not let
    ordinary accounts make links, and needs none: its backslashes are separators, its names hold
    no colon, and it resolves `..` as Orbax does.
    """
    if isinstance(folder, PureWindowsPath):
        if reserved := _RESERVED.search(str(folder)):
            raise HumorJaxError(f"On Windows, a run's path cannot hold {reserved[0]}: {folder}")
        yield folder
        return
    if is_remote(folder) or not _NOT_PLAIN.search(str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="humor-jax-") as scratch:
        Path(scratch, "link").symlink_to(folder, target_is_directory=True)
        yield epath.Path(scratch) / "link"


def _alone() -> Any:
    """Options under which this process reads or writes whole arrays, and waits for no other."""
    here = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=here, active_processes={here})


class _NumpyHandler(ocp.type_handlers.NumpyHandler):
    async def deserialize(self, infos: Sequence[Any], args: Sequence[Any]) -> list[np.ndarray]:
        # Orbax closes its event loop at the first failure, and each read that is still under
        # way then prints "Event loop is closed". So every read ends before any failure is raised.
        read = super().deserialize
        reads = [read([info], [arg]) for info, arg in zip(infos, args, strict=True)]
        arrays = []
        for outcome in await asyncio.gather(*reads, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            arrays += outcome
        return arrays


def _handler() -> Any:
    # Orbax need not copy the arrays, which are copies already. Compression is off because weights
    # hardly compress, and trying would take CPU time from training.
    return ocp.PyTreeCheckpointHandler(
        use_compression=False,
        multiprocessing_options=_alone(),
        type_handler_registry=ocp.type_handlers.create_type_handler_registry(
            (np.ndarray, _NumpyHandler(deepcopy_host_arrays=False)),
            # We save no jax.Array, but Orbax warns if it has no handler for them.
            (jax.Array, ocp.type_handlers.get_type_handler(jax.Array)),
        ),
    )
