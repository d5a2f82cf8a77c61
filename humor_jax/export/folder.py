"""Writing a model as a folder that needs nothing else."""

from pathlib import Path

from humor_jax.export import stablehlo
from humor_jax.export.model_card import model_card
from humor_jax.files import PathLike, require_vacant, staged
from humor_jax.pretrained.tensors import save_tensors
from humor_jax.runs.manifest import write_manifest
from humor_jax.runs.stored import HEAD_FILE, PARAMS_FILE, PROGRAM_FILE, Stored, StoredEnsemble


def export(stored: Stored, target: PathLike, kind: str = "safetensors") -> None:
    require_vacant(target)
    with staged(target) as scratch:
        _write(stored, scratch, kind)


def _write(stored: Stored, folder: Path, kind: str) -> None:
    folder.mkdir(parents=True)
    (folder / "README.md").write_text(model_card(stored), encoding="utf-8")
    if isinstance(stored, StoredEnsemble):
        for name, member in stored.members.items():
            _write(member, folder / "members" / name, kind)
        write_manifest(folder, "ensemble", summary=stored.summary, files=_files(folder))
        return
    params, pretrained = stored.all_params(), stored.pretrained
    pretrained.save_inputs(folder)
    if kind == "stablehlo":
        program = stablehlo.serialize(stored.model, params, pretrained.vectors is not None)
        (folder / PROGRAM_FILE).write_bytes(program)
        save_tensors(folder / PARAMS_FILE, params)
    else:
        save_tensors(folder / HEAD_FILE, pretrained.save_weights(folder, params))
    config = stored.config.model_dump(mode="json")
    write_manifest(folder, kind, config=config, summary=stored.summary, files=_files(folder))


def _files(folder: Path) -> list[str]:
    """What must be there for the export to open. A model card may be replaced or removed."""
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name != "README.md"]
    return sorted(path.relative_to(folder).as_posix() for path in paths)
