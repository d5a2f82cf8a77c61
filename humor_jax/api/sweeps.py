"""`sweep`: train one grid or several, select on dev, and score the selected cells on test."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from etils import epath

from humor_jax.api.arguments import require_path
from humor_jax.config.recipes import flat_overrides
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, locate, write_text
from humor_jax.sweeps.folder import read_record, write_selected
from humor_jax.sweeps.grid import Grid, GridLike, load_grids, select_cells
from humor_jax.sweeps.sharing import lay_out

if TYPE_CHECKING:
    import pandas as pd

    from humor_jax.data.sources import Data
    from humor_jax.sweeps.selection import Selection

log = logging.getLogger(__name__)


class SweepResult(NamedTuple):
    """What `sweep` returns."""

    table: "pd.DataFrame"  # The columns of results.csv, after a column `grid` if there are several.
    markdown: str  # The text of results.md. Each of several grids comes under its own heading.
    failures: dict[Path, str]  # The error of each cell that failed, by its folder within `out`.


def sweep(
    grid: GridLike | Sequence[GridLike],
    *,
    out: PathLike,
    data: "Data | None" = None,
    overrides: Mapping[str, Any] | None = None,
    only: str = "*",
    shard: str | None = None,
    workers: int | None = 1,
    keep: Literal["all", "selected"] = "all",
) -> SweepResult:
    """Train a grid, or a list of grids, into `out`. Repeating the call resumes the sweep.

    A grid is a YAML file or a dictionary, and the other arguments are the `sweep` command's
    options. Each of several grids gets a subfolder of `out`, and a cell that they share is trained
    once. The result has the `table` as a frame, the same table as `markdown`, and the `failures`
    by cell. `humor_jax.report(out)` compares the table's rows.

    By default the cells are trained in this process. If `workers` is more than 1, or None to
    choose the number from the devices, they are trained in worker processes. Those import your
    script, which must then guard its work with `if __name__ == "__main__":`.
    """
    from humor_jax.analysis import sweep_table
    from humor_jax.sweeps.sweep import run_sweep

    require_path(out, "out")
    if keep not in ("all", "selected"):
        raise HumorJaxError(f"keep is {keep!r}, not all or selected.")
    if workers is not None and not (isinstance(workers, int) and 1 <= workers <= 256):
        raise HumorJaxError(f"workers is {workers!r}, not None or a whole number from 1 to 256.")
    folder = locate(out)
    grids = lay_out(load_grids(grid, flat_overrides(overrides)), folder)
    cells = select_cells(grids, only, shard)
    selection = run_sweep(grids, cells, data, folder, workers, keep, is_shard=shard is not None)
    for own in grids if shard is None else []:
        _store_tables(own, selection, folder)
    table, markdown = sweep_table.combined({own.name: selection.outcomes(own) for own in grids})
    return SweepResult(table, markdown, selection.failures)


def cell_folders(
    grids: Sequence[GridLike], out: str, overrides: Mapping[str, Any], only: str, shard: str | None
) -> list[Path]:
    """The folders, relative to `out`, of the cells that `sweep` would train."""
    laid_out = lay_out(load_grids(grids, overrides), locate(out))
    return [cell.folder for cell in select_cells(laid_out, only, shard)]


def _store_tables(grid: Grid, selection: "Selection", out: epath.Path) -> None:
    """Write a grid's tables and selection, unless a mistaken command would wipe out good ones."""
    from humor_jax.analysis import sweep_table

    outcomes, folder = selection.outcomes(grid), out / grid.folder
    selected = {own.system.name: own.folders for own in outcomes if own.status == "selected"}
    if read_record(folder).selected and (grid.name in selection.mismatched or not selected):
        log.warning(
            "The tables in %s were left as they were, because this command could not reproduce "
            "their results. Put right the errors above, and run it again.",
            folder,
        )
        return
    write_selected(out, grid.folder, selected)
    write_text(folder / "results.csv", sweep_table.to_csv(sweep_table.to_frame(outcomes)))
    write_text(folder / "results.md", sweep_table.to_markdown(outcomes))
