"""Training again on train and dev together, with what dev chose."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from humor_jax.config.schema import Config
from humor_jax.data.metrics import selection_error
from humor_jax.data.splits import Splits
from humor_jax.training.calendar import Calendar
from humor_jax.training.setup import order_of
from humor_jax.training.task import Task

Summary = Mapping[str, Any]


def as_chosen(config: Config, selection: Summary) -> Config:
    """The config with dev's choices filled in, so that no validation is needed."""
    data = config.data.model_copy(update={"folds": None})
    train = config.train.model_copy(update={"keep": "last", "patience": None})
    kernel = config.kernel
    if trials := selection.get("trials"):
        best = min(trials, key=selection_error)
        kernel = kernel.model_copy(update={"widths": (best["width"],), "ridges": (best["ridge"],)})
    return config.model_copy(update={"data": data, "train": train, "kernel": kernel})


def until_chosen(task: Task, config: Config, before: Splits, selection: Summary) -> Task:
    """The same schedule stretched over more rows, and stopped as far along it as dev chose."""
    planned = Calendar.of(config.train, order_of(config, before.train).steps_per_epoch, 1).total
    total = max(1, round(task.calendar.total * selection["best_step"] / planned))
    return replace(task, calendar=replace(task.calendar, total=total))


def held_out_figures(selection: Summary) -> dict[str, Any]:
    """A refitted model has none of its own, and reports these as the earlier model's."""
    return {
        key: selection[key] for key in ("dev", "interval", "trials", "folds") if key in selection
    }
