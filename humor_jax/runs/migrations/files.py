"""How the manifests and checkpoints of earlier formats differ from today's."""

from collections.abc import Mapping
from typing import Any

from etils import epath

from humor_jax.data.metrics import selection_error

RUN_FORMAT = 4


def format_to_write(began_in: int) -> int:
    """The number that a resumed run's manifest gets.

    It is at least 2, which makes version 0.1 refuse the run. That version would otherwise delete
    the checkpoints that are written now.
    """
    return max(began_in, 2)


def has_checksums(manifest: Mapping[str, Any]) -> bool:
    """Whether a manifest records checksums. Those of format 1 do not."""
    return bool(manifest.keys() & {"checksum", "checksums"})


def checkpoint_item(step: epath.Path) -> epath.Path:
    """The folder with a checkpoint's arrays. In format 1 that is the step's own folder."""
    return step / "default" if "default" in {path.name for path in step.iterdir()} else step


def checkpoint_record(record: dict[str, Any]) -> dict[str, Any]:
    """Add the lowest dev error so far, which format 1 did not record. It is the kept step's."""
    if "best_step" in record and "lowest" not in record and record.get("dev"):
        return record | {"lowest": selection_error(record["dev"])}
    return record
