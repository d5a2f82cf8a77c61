"""Orbax checkpoints of two kinds: the best step's parameters, and the latest full state."""

import asyncio
import json
import logging
import re
import tempfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from orbax.checkpoint.checkpoint_managers import AnyPreservationPolicy, CustomSteps, LatestN

from humor_jax.batching.batch import Params
from humor_jax.errors import HumorJaxError
from humor_jax.files import is_remote

FORMAT = 1
Kind = Literal["best", "latest"]
KEPT = {"best": 1, "latest": 2}  # The older latest is the fallback if the newer is damaged.

# Orbax and TensorStore give meanings of their own to a backslash, `gs:/`, `..`, `.__lock` and more.
_NOT_PLAIN = re.compile(r"[^\w./ -]|//|\.\.|\.__lock|\.orbax", re.ASCII)

log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    step: int
    arrays: Params
    record: dict[str, Any]  # A latest checkpoint's says, as `best_step`, which best goes with it.


class Checkpoints:
    """A `CheckpointManager` for each kind, since one would hold the same items at every step."""

    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder

    def steps(self, kind: Kind) -> list[int]:
        """The steps whose writing finished, oldest first."""
        with self._manager(kind) as manager:
            return list(manager.all_steps())

    def write(self, kind: Kind, checkpoint: Checkpoint, spared: Collection[int] = ()) -> None:
        """Save a step, and drop all but the newest of its kind and those `spared`."""
        arrays = {name: np.asarray(array) for name, array in checkpoint.arrays.items()}
        record = {"format": FORMAT, "crc32": _crc(arrays), **checkpoint.record}
        arrays["record"] = np.frombuffer(json.dumps(record).encode(), np.uint8)
        policy = AnyPreservationPolicy([LatestN(KEPT[kind]), CustomSteps(spared)])
        try:
            (self.folder / kind).mkdir(parents=True, exist_ok=True)
            with self._manager(kind, preservation_policy=policy) as manager:
                if checkpoint.step in manager.all_steps():
                    manager.delete(checkpoint.step)
                manager.save(checkpoint.step, args=ocp.args.PyTreeSave(arrays), force=True)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            reason = str(error).split(" [")[0]
            raise HumorJaxError(
                f"Could not write {self.folder / kind / str(checkpoint.step)}: {reason}. "
                "Earlier checkpoints are intact."
            ) from error

    def read(self, kind: Kind, step: int) -> Checkpoint:
        path = self.folder / kind / str(step)
        try:
            # The manager restores only from its `default` folder, which runs of format 1 lack.
            item = path / "default" if (path / "default").exists() else path
            with (
                _plain(item) as plain,
                ocp.Checkpointer(_handler(), multiprocessing_options=_alone()) as checkpointer,
            ):
                arrays = dict(checkpointer.restore(plain))
            record = json.loads(arrays.pop("record").tobytes())
            if record["crc32"] != _crc(arrays):
                raise ValueError("checksum mismatch")
        except Exception as error:  # Damage surfaces as almost any type from Orbax's backends.
            raise HumorJaxError(f"The checkpoint {path} is missing or damaged.") from error
        return Checkpoint(step, arrays, record)

    def newest_intact(self, kind: Kind = "latest") -> Checkpoint | None:
        """The newest step that reads back whole, together with any best step that it names."""
        for step in reversed(self.steps(kind)):
            try:
                checkpoint = self.read(kind, step)
                if checkpoint.record.get("best_step") is not None:
                    self.read("best", checkpoint.record["best_step"])
                return checkpoint
            except HumorJaxError as error:
                log.warning("%s Falling back to an earlier step than %d.", error, step)
        return None

    def keep_only(self, kind: Kind, step: int | None) -> None:
        """Remove every other step, and whatever an interrupted write left."""
        with self._manager(kind) as manager:
            for other in set(manager.all_steps()) - {step}:
                manager.delete(other)
            # The manager's own clean-up runs in a thread that only a save waits for.
            for unfinished in ocp.path.step.all_temporary_paths(manager.directory):
                unfinished.get().rmtree()

    @contextmanager
    def _manager(self, kind: Kind, **options: Any) -> Iterator[Any]:
        settings = ocp.CheckpointManagerOptions(
            create=False,
            enable_async_checkpointing=False,  # CheckpointWriter says why.
            lightweight_initialize=True,  # Or damage to one step's metadata would hide them all.
            multiprocessing_options=_alone(),
            **options,
        )
        with (
            _plain(self.folder / kind) as folder,
            ocp.CheckpointManager(folder, options=settings, item_handlers=_handler()) as manager,
        ):
            yield manager


@contextmanager
def _plain(folder: epath.Path) -> Iterator[epath.Path]:
    """The folder, by a name that Orbax and TensorStore take as it is written."""
    if is_remote(folder) or not _NOT_PLAIN.search(str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="humor-jax-") as scratch:
        Path(scratch, "link").symlink_to(folder, target_is_directory=True)
        yield epath.Path(scratch) / "link"


def _crc(arrays: Mapping[str, np.ndarray]) -> int:
    crc = 0
    for name in sorted(arrays):
        crc = zlib.crc32(np.ascontiguousarray(arrays[name]).data, crc)
    return crc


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
