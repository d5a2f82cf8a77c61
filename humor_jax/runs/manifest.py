"""Reading and writing humor_jax.json, which says what a folder holds and in which format."""

import json
from typing import Any

from etils import epath

from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, locate, read_json, write_json
from humor_jax.runs import checksums
from humor_jax.runs.migrations import RUN_FORMAT, has_checksums
from humor_jax.runs.records import MAX_RECORD_BYTES, Manifest, checked

NAME = "humor_jax.json"
EXPORT_FORMAT = 1


def write_manifest(folder: PathLike, manifest: dict[str, Any]) -> None:
    # The checksum sorts the keys, and JSON turns them into text, which sorts differently. So it is
    # taken of the manifest as a reader will see it.
    as_read = json.loads(json.dumps(manifest))
    write_json(locate(folder) / NAME, as_read | {"checksum": _checksum(as_read)})


def read_manifest(folder: epath.Path) -> dict[str, Any]:
    path = folder / NAME
    if not path.exists():
        raise HumorJaxError(f"{folder} is not a run, an export or an ensemble: it has no {NAME}.")
    manifest = read_json(path, MAX_RECORD_BYTES)
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        raise HumorJaxError(f"{path} is damaged: it has no format number.")
    if manifest["format"] > RUN_FORMAT:
        raise HumorJaxError(
            f"{folder} has format {manifest['format']}, and this version of humor-jax reads up "
            f"to {RUN_FORMAT}. Upgrade humor-jax."
        )
    if has_checksums(manifest) and manifest.get("checksum") != _checksum(manifest):
        raise checksums.damaged(path)
    return checked(manifest, Manifest, path)


def is_export(manifest: dict[str, Any]) -> bool:
    """Whether the manifest is that of an export, and not of a folder that training writes in."""
    return "summary" in manifest or manifest["kind"] in ("safetensors", "stablehlo", "onnx")


def _checksum(manifest: dict[str, Any]) -> str:
    """A checksum of the manifest's values, so that its spacing and line ends do not matter."""
    values = {key: value for key, value in manifest.items() if key != "checksum"}
    return checksums.of_bytes(json.dumps(values, sort_keys=True).encode())
