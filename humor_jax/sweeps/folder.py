"""sweep.json, which marks a folder as a sweep's and names the cells that were selected on dev.

The sweep of one grid has one such file. A sweep of several grids has one in each grid's subfolder,
and another above them that lists the grids and their cells.
"""

import os
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path

from etils import epath
from pydantic import BaseModel, ValidationError

from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, locate, read_json, write_json

NAME = "sweep.json"
_REMEDY = "Run its sweep command again; finished cells are not trained again."


class SweepRecord(BaseModel):
    """The content of sweep.json. Paths are relative to the folder that holds it."""

    format: int = 1
    selected: dict[str, list[str]] = {}  # For each row, the folders of the selected seeds.
    grids: dict[str, str] = {}  # For each of several grids, its subfolder.
    cells: dict[str, str] = {}  # For the folder of each of their cells, a digest of its recipe.


def read_record(folder: epath.Path) -> SweepRecord:
    """The folder's record. It is empty if the file is missing, or damaged and due for rewriting."""
    try:
        return SweepRecord.model_validate(read_json(folder / NAME))
    except (HumorJaxError, ValidationError):
        return SweepRecord()


def write_record(folder: epath.Path, record: SweepRecord) -> None:
    unused = {key for key in ("grids", "cells") if not getattr(record, key)}
    write_json(folder / NAME, record.model_dump(exclude=unused))


def claim_folder(folder: epath.Path) -> None:
    """Mark the folder as a sweep's, unless that would overwrite tables that no sweep wrote."""
    if not (folder / NAME).exists():
        if any(folder.glob("results.*")):
            raise HumorJaxError(
                f"{folder} holds results that no sweep wrote. Choose another --out."
            )
        write_record(folder, SweepRecord())


def write_selected(out: epath.Path, grid: Path, selected: Mapping[str, Sequence[Path]]) -> None:
    """Record a grid's selected cells. Its folder and theirs are given relative to `out`."""
    folders = {
        row: [Path(os.path.relpath(seed, grid)).as_posix() for seed in seeds]
        for row, seeds in selected.items()
    }
    write_record(out / grid, SweepRecord(selected=folders))


def read_selected(out: PathLike) -> dict[str, list[str]] | None:
    """The paths of each row's selected seeds, or None if `out` is not a sweep.

    In a sweep of several grids, the rows are named GRID/ROW.
    """
    folder = locate(out)
    if not (folder / NAME).exists():
        return None
    record = _read_strictly(folder)
    rows = {row: _located(folder, seeds) for row, seeds in record.selected.items()}
    for grid, subfolder in record.grids.items():
        if (folder / subfolder / NAME).exists():
            for row, seeds in _read_strictly(folder / subfolder).selected.items():
                rows[f"{grid}/{row}"] = _located(folder / subfolder, seeds)
    if not (rows and all(rows.values())):
        raise HumorJaxError(f"The sweep {out} names no selected cells yet. {_REMEDY}")
    return rows


def selected_in_grids(out: epath.Path, subfolders: Sequence[str]) -> set[Path]:
    """The folders, relative to `out`, of the cells that these grids have selected."""
    return {
        Path(posixpath.normpath(f"{subfolder}/{seed}"))
        for subfolder in subfolders
        for seeds in read_record(out / subfolder).selected.values()
        for seed in seeds
    }


def _read_strictly(folder: epath.Path) -> SweepRecord:
    try:
        return SweepRecord.model_validate(read_json(folder / NAME))
    except ValidationError:
        raise HumorJaxError(f"{folder / NAME} is damaged. {_REMEDY}") from None


def _located(folder: epath.Path, seeds: Sequence[str]) -> list[str]:
    """Return the full path of each seed's folder.

    The path of a cell in another grid's subfolder starts with `..`. That is resolved here, because
    paths in a storage bucket do not support it.
    """
    return [
        str(folder.parent / seed.removeprefix("../") if seed.startswith("../") else folder / seed)
        for seed in seeds
    ]
