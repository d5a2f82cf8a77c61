"""humor_jax.json, which says what a folder holds and in which version of the format."""

from typing import Any

from etils import epath

from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, read_json, write_json

FORMAT = 1
NAME = "humor_jax.json"


def write_manifest(folder: PathLike, kind: str, **facts: Any) -> None:
    write_json(epath.Path(folder) / NAME, {"format": FORMAT, "kind": kind, **facts})


def read_manifest(folder: epath.Path) -> dict[str, Any]:
    if not (folder / NAME).exists():
        raise HumorJaxError(f"{folder} is not a run, an export or an ensemble: it has no {NAME}.")
    manifest = read_json(folder / NAME)
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        raise HumorJaxError(f"{folder / NAME} is damaged: it has no format number.")
    if manifest["format"] > FORMAT:
        raise HumorJaxError(
            f"{folder} has format {manifest['format']}, and this version of humor-jax reads up "
            f"to {FORMAT}. Upgrade humor-jax."
        )
    return manifest
