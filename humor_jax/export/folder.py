"""Writing a model as a folder that needs nothing else."""

import tempfile
from pathlib import Path
from typing import Any

import jax

from humor_jax.data.profile import EXAMPLES_FILE, Examples
from humor_jax.errors import HumorJaxError
from humor_jax.export import stablehlo
from humor_jax.export.model_card import model_card
from humor_jax.files import PathLike, is_remote, locate, require_vacant, staged
from humor_jax.pretrained.tensors import save_tensors
from humor_jax.runs import checksums, manifest
from humor_jax.runs.stored import (
    HEAD_FILE,
    PARAMS_FILE,
    PROGRAM_FILE,
    Stored,
    StoredEnsemble,
    read_attached,
)

_CARD = "README.md"


def export(
    stored: Stored, target: PathLike, kind: str = "safetensors", headlines: bool = False
) -> None:
    """The training rows go in only with `headlines`."""
    if kind not in ("safetensors", "stablehlo"):
        raise HumorJaxError(f"format is {kind!r}, not safetensors or stablehlo.")
    if headlines and not read_attached(stored, EXAMPLES_FILE, Examples):
        raise HumorJaxError("This model holds no training headlines. --calibrate reads them again.")
    require_vacant(target)
    if not is_remote(target):
        with staged(target) as scratch:
            _write(stored, scratch, kind, headlines)
        return
    with tempfile.TemporaryDirectory() as local:
        _write(stored, Path(local), kind, headlines)
        # A bucket cannot rename a folder. Nothing opens without its manifest, so that goes last.
        for name in sorted(_files(Path(local)), key=lambda name: name == manifest.NAME):
            locate(Path(local, name)).copy(locate(target) / name)


def _write(stored: Stored, folder: Path, kind: str, headlines: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _CARD).write_text(model_card(stored), encoding="utf-8", errors="replace")
    for name, content in stored.attached.items():
        if headlines or name != EXAMPLES_FILE:
            (folder / name).write_bytes(content)
    facts: dict[str, Any] = {"format": manifest.EXPORT_FORMAT, "kind": kind}
    if isinstance(stored, StoredEnsemble):
        facts["kind"] = "ensemble"
        for name, member in stored.members.items():
            _write(member, folder / "members" / name, kind, headlines)
    else:
        facts |= {"jax": jax.__version__, "config": stored.config.model_dump(mode="json")}
        pretrained = stored.pretrained
        pretrained.save_inputs(folder)
        if kind == "stablehlo":
            params = stored.all_params()
            program = stablehlo.serialize(stored.model, params, pretrained.vectors is not None)
            (folder / PROGRAM_FILE).write_bytes(program)
            save_tensors(folder / PARAMS_FILE, params)
        else:
            save_tensors(folder / HEAD_FILE, pretrained.save_weights(folder, stored.params))
    # A model card may be replaced or removed. A member's manifest vouches for its own files.
    files = [name for name in _files(folder) if Path(name).name != _CARD]
    own = [n for n in files if not n.startswith("members/") or Path(n).name == manifest.NAME]
    recorded = {name: checksums.of_file(locate(folder / name)) for name in own}
    facts |= {"summary": stored.summary, "files": files, "checksums": recorded}
    manifest.write_manifest(folder, facts)


def _files(folder: Path) -> list[str]:
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
