"""`sweep`: train a grid, select on dev, and score the selected on test."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from humor_jax.api.arguments import require_path
from humor_jax.config.recipes import flatten
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, locate, write_text
from humor_jax.sweeps.grid import GridLike, load_grid, select_cells

if TYPE_CHECKING:
    import pandas as pd

    from humor_jax.data.sources import Data


class SweepResult(NamedTuple):
    """What `sweep` returns."""

    table: "pd.DataFrame"  # The columns of results.csv.
    markdown: str  # As in results.md.
    failures: dict[Path, str]  # Why each cell that failed did, by its folder within `out`.


def sweep(
    grid: GridLike,
    *,
    out: PathLike,
    data: "Data | None" = None,
    overrides: Mapping[str, Any] | None = None,
    only: str = "*",
    shard: str | None = None,
    workers: int | None = 1,
    keep: Literal["all", "selected"] = "all",
) -> SweepResult:
    """Train a grid, which is a YAML file or a dictionary, into `out`. The same call resumes.

    The arguments are the `sweep` command's. The result has the `table` as a frame, the same as
    `markdown`, and the `failures` by cell. `humor_jax.report(out)` compares the table's rows.

    Cells are trained in this process, unless `workers` is more than 1, or None for one on each
    device. Workers import the script, which then needs `if __name__ == "__main__":`.
    """
    from humor_jax.analysis import sweep_table
    from humor_jax.sweeps.sweep import run_sweep

    require_path(out, "out")
    if keep not in ("all", "selected"):
        raise HumorJaxError(f"keep is {keep!r}, not all or selected.")
    if workers is not None and not (isinstance(workers, int) and 1 <= workers <= 256):
        raise HumorJaxError(f"workers is {workers!r}, not None or a whole number from 1 to 256.")
    if not isinstance(overrides, Mapping | None):
        raise HumorJaxError(f"overrides is a dictionary of keys and values, not {overrides!r}.")
    systems, folder = load_grid(grid, flatten(overrides or {})), locate(out)
    cells = select_cells(systems, only, shard)
    selection = run_sweep(systems, cells, data, folder, workers, keep, is_shard=shard is not None)
    table = sweep_table.to_frame(selection.outcomes)
    markdown = sweep_table.to_markdown(selection.outcomes)
    if shard is None:
        write_text(folder / "results.csv", sweep_table.to_csv(table))
        write_text(folder / "results.md", markdown)
    return SweepResult(table, markdown, selection.failures)


def cell_folders(
    grid: GridLike, overrides: Mapping[str, Any], only: str, shard: str | None
) -> list[Path]:
    """Those within `out` that `sweep` would train."""
    return [cell.folder for cell in select_cells(load_grid(grid, overrides), only, shard)]
