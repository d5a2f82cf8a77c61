"""Laying several grids out in one folder, so that a cell that they share is trained only once.

Each grid gets a subfolder that is laid out like the sweep of a single grid. A shared cell lives in
the subfolder of the first grid that needed it, and the other grids refer to it there.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from etils import epath

from humor_jax.config.schema import Config, Recipe
from humor_jax.errors import HumorJaxError
from humor_jax.sweeps.folder import (
    SweepRecord,
    claim_folder,
    read_record,
    selected_in_grids,
    write_record,
)
from humor_jax.sweeps.grid import Cell, Grid, folder_name


def lay_out(grids: Sequence[Grid], out: epath.Path | None = None) -> list[Grid]:
    """The grids with the folders that they and their cells have in `out`. Nothing is written.

    A single grid has `out` to itself, unless `out` already holds a sweep of several grids.
    """
    record = read_record(out) if out else SweepRecord()
    if len(grids) == 1 and not record.grids:
        return list(grids)
    grids = [replace(grid, folder=Path(folder_name(grid.name))) for grid in grids]
    if out and not record.grids and (record.selected or any(out.glob("*/*/seed-*/config.yaml"))):
        raise HumorJaxError(
            f"{out} holds the sweep of a single grid. Choose another --out. To reuse its cells, "
            "first move it into that folder and name it after its grid, as in "
            f"NEW_OUT/{grids[0].folder}."
        )

    own = [(_digest(c.recipe), grid.folder / c.folder) for grid in grids for c in grid.cells]
    recorded = [(digest, Path(folder)) for folder, digest in record.cells.items()]
    started = [(d, folder) for d, folder in recorded + own if out and (out / folder).exists()]
    homes: dict[str, Path] = {}
    for digest, folder in started + own:  # A cell stays wherever it has already been started.
        homes.setdefault(digest, folder)

    occupants: dict[Path, str] = {}
    for digest, _ in own:
        if occupants.setdefault(homes[digest], digest) != digest:
            raise HumorJaxError(
                f"The settings of {homes[digest]} have changed in its own grid, but another grid "
                "still uses the run that is there. Rename the row, or choose another --out."
            )
    return [_moved(grid, homes) for grid in grids]


def claim_folders(grids: Sequence[Grid], out: epath.Path) -> None:
    """Mark `out` and each grid's folder as a sweep's, and record where shared cells will lie."""
    for grid in grids:
        claim_folder(out / grid.folder)
    if grids[0].folder == Path():
        return
    record = read_record(out)
    record.grids |= {grid.name: grid.folder.as_posix() for grid in grids}
    for cell in (cell for grid in grids for cell in grid.cells):
        # The digest describes the run that is in the folder. It is not replaced if the cell's
        # settings have changed since, because that cell will fail and the old run will stay.
        if cell.folder.as_posix() not in record.cells or not (out / cell.folder).exists():
            record.cells[cell.folder.as_posix()] = _digest(cell.recipe)
    write_record(out, record)


def selected_by_other_grids(grids: Sequence[Grid], out: epath.Path) -> set[Path]:
    """The cells selected by grids that share `out` with `grids` but are not being swept now."""
    swept = {grid.folder.as_posix() for grid in grids}
    return selected_in_grids(out, sorted(set(read_record(out).grids.values()) - swept))


def _digest(recipe: Recipe) -> str:
    """A digest that is equal for recipes that train the same run."""
    return hashlib.sha256(repr(_settings(recipe)).encode()).hexdigest()[:16]


def _settings(recipe: Recipe) -> object:
    if not isinstance(recipe, Config):
        return recipe.method, {name: _settings(model) for name, model in recipe.members.items()}
    # With `train.init_from`, an unset key may inherit that model's value. Leaving a key unset then
    # differs from setting it to its default.
    inherits = bool(recipe.train.init_from)
    return recipe.model_dump(exclude={"description"}, exclude_unset=inherits)


def _moved(grid: Grid, homes: Mapping[str, Path]) -> Grid:
    def moved(cells: Sequence[Cell]) -> list[Cell]:
        return [Cell(cell.recipe, homes[_digest(cell.recipe)]) for cell in cells]

    systems = [
        replace(system, candidates=[replace(c, cells=moved(c.cells)) for c in system.candidates])
        for system in grid.systems
    ]
    return replace(grid, systems=systems)
