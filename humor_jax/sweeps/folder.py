"""sweep.json, which marks a folder as a sweep's and names the cells that dev selected."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath

from pydantic import BaseModel, ValidationError

from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, locate, read_json, write_json

NAME = "sweep.json"


class _Record(BaseModel):
    format: int = 1
    selected: dict[str, list[str]] = {}  # For each system, the folders of its seeds.


def claim_folder(out: PathLike) -> None:
    """Tables are rewritten on every call, so the folder must be a sweep's or have none."""
    folder = locate(out)
    if not (folder / NAME).exists():
        if any(folder.glob("results.*")):
            raise HumorJaxError(f"{out} holds results that no sweep wrote. Choose another --out.")
        write_selected(out, {})


def write_selected(out: PathLike, selected: Mapping[str, Sequence[PurePath]]) -> None:
    folders = {name: [seed.as_posix() for seed in seeds] for name, seeds in selected.items()}
    write_json(locate(out) / NAME, _Record(selected=folders).model_dump())


def read_selected(out: PathLike) -> dict[str, list[str]] | None:
    """The paths of each system's selected seeds, or None if `out` is not a sweep."""
    path = locate(out) / NAME
    if not path.exists():
        return None
    remedy = "Run its sweep command again; finished cells are not trained again."
    try:
        selected = _Record.model_validate(read_json(path)).selected
    except ValidationError:
        raise HumorJaxError(f"{path} is damaged. {remedy}") from None
    if not (selected and all(selected.values())):
        raise HumorJaxError(f"The sweep {out} names no selected cells yet. {remedy}")
    return {name: [str(path.parent / seed) for seed in seeds] for name, seeds in selected.items()}
