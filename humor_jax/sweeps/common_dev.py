"""Comparing candidates fairly when their runs validate on different dev rows.

Many settings can change those rows. The `data` keys choose them, a run leaves out any that its
starting weights or its teacher were trained on, and it leaves out any that are too long for its
encoder.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from etils import epath

from humor_jax.config.schema import Config, models_of
from humor_jax.data.metrics import Metrics
from humor_jax.data.rows import Rows
from humor_jax.errors import HumorJaxError
from humor_jax.runs.folder import MEMBERS, RunFolder
from humor_jax.runs.migrations import RUN_FORMAT
from humor_jax.stages.job import splits_of
from humor_jax.sweeps.grid import Cell, System
from humor_jax.sweeps.scores import Scores
from humor_jax.sweeps.sources import Sources


def varies_dev(system: System, sources: Sources, out: epath.Path | None = None) -> bool:
    """Whether the system's candidates validate on different rows, or that cannot be ruled out.

    `out` is the sweep's folder. A run there that an older release began keeps that release's rules
    for choosing dev rows, so the format of each existing run is taken into account.
    """
    if len(system.candidates) == 1:
        return False
    try:
        distinct = {_dev_inputs(cell, out): cell for cell in system.cells}.values()
        if len(distinct) == 1:
            return False
        # The dev rows depend on the starting model or teacher, which cannot be opened here. It may
        # not be trained yet, and opening it would take the devices that the workers need.
        if any(cell.earlier_models for cell in distinct):
            return True
        return len({_dev_fingerprints(cell, sources, out) for cell in distinct}) > 1
    except (HumorJaxError, OSError):  # The cell reports its own error when its turn comes.
        return True


def on_common_dev(scored: Sequence[tuple[Rows, Scores]]) -> list[Metrics]:
    """Each run's metrics on the rows that all the runs were scored on, which are matched by id.

    `scored` has a pair for each run: the dev split as that run reads it, and its scores on it.
    """
    ids = [np.array(rows.ids)[scores["rows"]] for rows, scores in scored]
    common = reduce(np.intersect1d, ids)
    if not len(common):
        raise HumorJaxError(f"no row of {scored[0][0].name} is held out from all its cells.")
    metrics = []
    for (rows, scores), own in zip(scored, ids, strict=True):
        is_common = np.isin(own, common)
        shared = rows.take(np.array(scores["rows"])[is_common])
        metrics.append(shared.evaluate(np.array(scores["grades"])[is_common].ravel()))
    return metrics


def _dev_inputs(cell: Cell, out: epath.Path | None) -> str:
    """A key made of the inputs of `splits_of`. Cells with equal keys have the same dev rows."""
    begun = RunFolder(out / cell.folder).begun() if out else None
    settings = [(m.data, m.views, m.encoder) for m in models_of(cell.recipe)]
    return repr((settings, cell.earlier_models, begun.facts["format"] if begun else RUN_FORMAT))


def _dev_fingerprints(cell: Cell, sources: Sources, out: epath.Path | None) -> tuple[str, ...]:
    recipe, run = cell.recipe, RunFolder(out / cell.folder) if out else None
    if isinstance(recipe, Config):
        models = [(recipe, run)]
    else:
        models = [(m, run and run.inner(MEMBERS, name)) for name, m in recipe.members.items()]
    source = sources.for_recipe(recipe)
    return tuple(splits_of(config, source, own).dev.fingerprint() for config, own in models)
