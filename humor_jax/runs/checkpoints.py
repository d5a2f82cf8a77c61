"""A run's checkpoints, which are of two kinds.

A "best" checkpoint holds the parameters of the step that did best on dev. A "latest" checkpoint
holds the whole training state, from which a stopped run resumes.
"""

import json
import logging
import re
import zlib
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from etils import epath

from humor_jax.batching.batch import Tensor
from humor_jax.errors import HumorJaxError
from humor_jax.files import is_remote
from humor_jax.models.stacks import by_layer
from humor_jax.runs import migrations

FORMAT = 1
Kind = Literal["best", "latest"]
KEPT = {"best": 1, "latest": 2}  # If the newest latest is damaged, a run resumes from the other.

# Orbax raises these for missing files and wrong bytes. Any other error, such as a failing disk's,
# may be temporary, so it does not count as damage.
_DAMAGE = (
    FileNotFoundError,
    NotADirectoryError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
)
# TensorStore raises ValueError for everything. If its message matches this, the system failed and
# the files may be intact.
_SYSTEM_FAILURE = re.compile(
    r"os_error_code='(?!2')|RESOURCE_EXHAUSTED|UNAVAILABLE|DEADLINE_EXCEEDED|PERMISSION_DENIED"
    r"|UNAUTHENTICATED|ABORTED|CANCELLED|Input/output error|[Oo]ut of memory|allocate memory"
)

log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    step: int
    arrays: Mapping[str, Tensor]
    record: dict[str, Any]  # JSON values. In a latest checkpoint, `best_step` names a best one.


class DamagedError(HumorJaxError):
    """A checkpoint's files are missing, or no longer hold what was written."""


class Checkpoints:
    """The checkpoints of one run, with a folder for each kind and in it one for each step."""

    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder

    def steps(self, kind: Kind) -> list[int]:
        """Return the steps that were written completely, oldest first."""
        steps = [path for path in _entries(self.folder / kind) if path.name.isdecimal()]
        # A bucket cannot rename a finished step into place, so Orbax adds a marker file instead.
        if is_remote(self.folder):
            steps = [path for path in steps if (path / "commit_success.txt").exists()]
        return sorted(int(path.name) for path in steps)

    def write(self, kind: Kind, checkpoint: Checkpoint, spared: Collection[int] = ()) -> None:
        """Save a step, and keep only the newest `KEPT[kind]` steps and those in `spared`."""
        from humor_jax.runs import orbax_steps

        arrays = by_layer(checkpoint.arrays)
        record = {"format": FORMAT, "crc32": _crc(arrays), **checkpoint.record}
        arrays["record"] = np.frombuffer(json.dumps(record).encode(), np.uint8)
        try:
            (self.folder / kind).mkdir(parents=True, exist_ok=True)
            orbax_steps.save(self.folder / kind, checkpoint.step, arrays, KEPT[kind], spared)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            raise HumorJaxError(
                f"Could not write {self.folder / kind / str(checkpoint.step)}: {_reason(error)}. "
                "Earlier checkpoints are intact."
            ) from error

    def read(self, kind: Kind, step: int) -> Checkpoint:
        """Read a step and verify its checksum.

        `DamagedError` makes a run fall back to an earlier step, so it is raised only if a second
        attempt finds damage too.
        """
        try:
            return self._read(kind, step)
        except DamagedError:
            return self._read(kind, step)

    def _read(self, kind: Kind, step: int) -> Checkpoint:
        from humor_jax.runs import orbax_steps

        path = self.folder / kind / str(step)
        try:
            arrays = orbax_steps.restore(migrations.checkpoint_item(path))
            record = json.loads(arrays.pop("record").tobytes())
            if record["crc32"] != _crc(arrays):
                raise ValueError("checksum mismatch")
        except Exception as error:
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            if isinstance(cause, _DAMAGE) and not _SYSTEM_FAILURE.search(str(cause)):
                raise DamagedError(f"The checkpoint {path} is missing or damaged.") from error
            raise HumorJaxError(
                f"Could not read the checkpoint {path}: {_reason(cause)}. Nothing was removed, so "
                "try again."
            ) from error
        return Checkpoint(step, arrays, migrations.checkpoint_record(record))

    def newest_intact(self, kind: Kind = "latest") -> Checkpoint | None:
        """Return the newest checkpoint that is undamaged and whose best step is undamaged too."""
        for step in reversed(self.steps(kind)):
            try:
                checkpoint = self.read(kind, step)
                if checkpoint.record.get("best_step") is not None:
                    self.read("best", checkpoint.record["best_step"])
                return checkpoint
            except DamagedError as error:
                log.warning("%s Falling back to an earlier step than %d.", error, step)
        return None

    def set_aside_after(self, kind: Kind, step: int | None) -> None:
        """Move the steps after `step` to `set-aside/`, and delete any half-written step."""
        finished = set(map(str, self.steps(kind)))
        for path in _entries(self.folder / kind):
            if path.name in finished and (step is None or int(path.name) > step):
                aside = self.folder / "set-aside"
                aside.mkdir(exist_ok=True)
                path.rename(aside / f"{len(_entries(aside)) + 1}-{kind}-{path.name}")
            elif "orbax-checkpoint-tmp" in path.name:
                path.rmtree()

    def keep_only_best(self, step: int | None) -> None:
        """Delete every checkpoint but the best one at `step`. A finished run needs no other."""
        for kind in "latest", "best", "set-aside":
            for path in _entries(self.folder / kind):
                if path.is_dir() and (kind, path.name) != ("best", str(step)):
                    path.rmtree()


def _entries(folder: epath.Path) -> list[epath.Path]:
    """List a folder, or return nothing if it is missing.

    `exists` is not used, because it would also report an unreadable folder as missing.
    """
    try:
        return list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def _reason(error: BaseException) -> str:
    return str(error).split(" [source locations")[0][:300] or type(error).__name__


def _crc(arrays: Mapping[str, np.ndarray]) -> int:
    crc = 0
    for name in sorted(arrays):
        crc = zlib.crc32(np.ascontiguousarray(arrays[name]).data, crc)
    return crc
