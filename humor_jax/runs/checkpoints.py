"""Orbax checkpoints of two kinds: the best step's parameters, and the latest full state."""

import json
import logging
import zlib
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from humor_jax.batching.batch import Params
from humor_jax.errors import HumorJaxError

FORMAT = 1
Kind = Literal["best", "latest"]

log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    step: int
    arrays: Params
    record: dict[str, Any]  # A latest checkpoint's says, as `best_step`, which best goes with it.


class Checkpoints:
    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder

    def steps(self, kind: Kind) -> list[int]:
        folder = self.folder / kind
        names = [path.name for path in folder.iterdir()] if folder.exists() else []
        return sorted(int(name) for name in names if name.isdigit())

    def write(self, kind: Kind, checkpoint: Checkpoint) -> None:
        arrays = {name: np.asarray(array) for name, array in checkpoint.arrays.items()}
        record = {"format": FORMAT, "crc32": _crc(arrays), **checkpoint.record}
        arrays["record"] = np.frombuffer(json.dumps(record).encode(), np.uint8)
        path = self._path(kind, checkpoint.step)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with _checkpointer() as checkpointer:
                checkpointer.save(path, arrays, force=True)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            reason = str(error).split(" [")[0]
            raise HumorJaxError(
                f"Could not write {path}: {reason}. Earlier checkpoints are intact."
            ) from error

    def read(self, kind: Kind, step: int) -> Checkpoint:
        path = self._path(kind, step)
        try:
            with _checkpointer() as checkpointer:
                arrays = dict(checkpointer.restore(path))
            record = json.loads(arrays.pop("record").tobytes())
            if record["crc32"] != _crc(arrays):
                raise ValueError("checksum mismatch")
        except Exception as error:  # Damage surfaces as almost any type from Orbax's backends.
            raise HumorJaxError(f"The checkpoint {path} is missing or damaged.") from error
        return Checkpoint(step, arrays, record)

    def newest_intact(self) -> Checkpoint | None:
        """The latest state that reads back whole, together with the best step that it names."""
        for step in reversed(self.steps("latest")):
            try:
                latest = self.read("latest", step)
                if latest.record["best_step"] is not None:
                    self.read("best", latest.record["best_step"])
                return latest
            except HumorJaxError as error:
                log.warning("%s Falling back to an earlier step than %d.", error, step)
        return None

    def keep_only(self, kind: Kind, steps: set[int | None]) -> None:
        """Remove other steps, and whatever an interrupted write left."""
        folder, names = self.folder / kind, set(map(str, steps))
        for path in list(folder.iterdir()) if folder.exists() else []:
            if path.name[:1].isdigit() and path.name not in names:
                path.rmtree()

    def _path(self, kind: Kind, step: int) -> epath.Path:
        return self.folder / kind / str(step)


def _crc(arrays: Mapping[str, np.ndarray]) -> int:
    crc = 0
    for name in sorted(arrays):
        crc = zlib.crc32(np.ascontiguousarray(arrays[name]).data, crc)
    return crc


def _checkpointer() -> Any:
    # State is replicated, so a process reads or writes all of it and waits for no other.
    here = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=here, active_processes={here})
    # The arrays are copies already. Weights hardly compress, and trying takes time from training.
    as_they_are = ocp.type_handlers.NumpyHandler(deepcopy_host_arrays=False)
    handler = ocp.PyTreeCheckpointHandler(
        use_compression=False,
        multiprocessing_options=alone,
        type_handler_registry=ocp.type_handlers.create_type_handler_registry(
            (np.ndarray, as_they_are),
            (jax.Array, ocp.type_handlers.get_type_handler(jax.Array)),  # Or Orbax warns.
        ),
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
