"""Refitting: training a second time on train and dev together.

The first run, in the folder `selection`, chose the stopping step or the kernel's settings on dev.
The refit reuses those choices, because it has no rows left to validate on.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from humor_jax.config.schema import Config
from humor_jax.data.metrics import selection_error
from humor_jax.data.splits import Splits
from humor_jax.training.calendar import Calendar
from humor_jax.training.setup import Task, order_of

Summary = Mapping[str, Any]


def as_chosen(config: Config, selection: Summary) -> Config:
    """Fill the first run's choices into the config, so that the refit needs no validation."""
    data = config.data.model_copy(update={"folds": None})
    train = config.train.model_copy(update={"keep": "last", "patience": None})
    kernel = config.kernel
    if trials := selection.get("trials"):
        best = min(trials, key=selection_error)
        kernel = kernel.model_copy(update={"widths": (best["width"],), "ridges": (best["ridge"],)})
    return config.model_copy(update={"data": data, "train": train, "kernel": kernel})


def until_chosen(task: Task, config: Config, before: Splits, selection: Summary) -> Task:
    """Stop the refit at the same fraction of its schedule as the first run's best step."""
    planned = Calendar.of(config.train, order_of(config, before.train).steps_per_epoch, 1).total
    total = max(1, round(task.calendar.total * selection["best_step"] / planned))
    return replace(task, calendar=replace(task.calendar, total=total))


def held_out_figures(selection: Summary) -> dict[str, Any]:
    """Return the first run's dev figures, which a refitted model reports in place of its own."""
    return {
        key: selection[key] for key in ("dev", "interval", "trials", "folds") if key in selection
    }
