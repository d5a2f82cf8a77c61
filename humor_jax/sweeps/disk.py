"""How much disk a whole sweep needs, which is checked before anything trains."""

import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from humor_jax.config.schema import models_of
from humor_jax.errors import HumorJaxError
from humor_jax.sweeps.common_dev import varies_dev
from humor_jax.sweeps.grid import Cell, Grid, by_compiled_settings
from humor_jax.sweeps.sizes import DiskSize, disk_size
from humor_jax.sweeps.sources import Sources

KeptWeights = Literal["all", "selected"]  # Which cells keep their weights.


def bytes_needed(
    grids: Sequence[Grid],
    cells: Collection[Cell],
    sources: Sources,
    keep: KeptWeights = "all",
    at_once: int = 1,
) -> int:
    """Estimate the peak disk use of training `cells`, when `at_once` of them train at a time."""
    sizes: dict[Path, DiskSize] = {}
    for group in by_compiled_settings(list(cells)):
        sizes |= dict.fromkeys((cell.folder for cell in group), _size(group[0], sources))
    training = sum(sorted(size.while_training for size in sizes.values())[-at_once:])
    everything = sum(size.finished for size in sizes.values())
    if keep == "all":
        return everything + training

    winners, undecided = 0, []
    for system in (system for grid in grids for system in grid.systems):
        *losers, largest = sorted(
            sum(sizes[cell.folder].finished for cell in candidate.cells if cell.folder in sizes)
            for candidate in system.candidates
        )
        winners += largest
        # If the candidates' dev rows differ, no weights are deleted until all have finished.
        undecided += [sum(losers)] if any(losers) and varies_dev(system, sources) else losers
    # Losers stay on disk until they are ranked. There can be one that is waiting for that, and one
    # more for each worker, so the largest `at_once + 1` of them are counted.
    return min(everything, winners + sum(sorted(undecided)[-at_once - 1 :])) + training


def require_room(out: Path, needed: int, keep: KeptWeights) -> None:
    free = shutil.disk_usage(next(path for path in (out, *out.parents) if path.exists())).free
    if needed > free:
        fewer = "Pass --keep selected, train" if keep == "all" else "Train"
        raise HumorJaxError(
            f"The sweep needs about {needed / 1e9:,.1f} GB, and {out} has {free / 1e9:,.1f} GB "
            f"free. {fewer} fewer rows with --only, or choose another --out."
        )


def _size(cell: Cell, sources: Sources) -> DiskSize:
    finished = while_training = 0
    # A cell that cannot start writes nothing, and reports its own error when its turn comes.
    with suppress(Exception):
        for config in models_of(cell.recipe):
            size = disk_size(config, sources.for_recipe(cell.recipe))
            finished += size.finished
            while_training = max(while_training, size.while_training)
    return DiskSize(finished, while_training)
