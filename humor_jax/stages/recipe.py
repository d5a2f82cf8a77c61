"""Training whatever a recipe describes: one model, or an ensemble's members and their weights."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from humor_jax.config.recipes import RecipeLike
from humor_jax.config.schema import Config, EnsembleConfig, Recipe, models_of
from humor_jax.data.sources import Data, Source, open_source
from humor_jax.data.splits import evaluation_rows
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike
from humor_jax.runs import migrations
from humor_jax.runs.folder import MEMBERS, RunFolder
from humor_jax.runs.stored import open_stored
from humor_jax.runtime import accelerators, host
from humor_jax.solvers.stacking import fit_ensemble
from humor_jax.stages.run import train_model
from humor_jax.stages.summary import Summary
from humor_jax.training.logger import Callback, labelled

log = logging.getLogger(__name__)


def default_out(recipe: RecipeLike) -> Path:
    """Return `runs/NAME`. A recipe given as a dictionary is named after the one it extends."""
    name = recipe.get("extends", "recipe") if isinstance(recipe, Mapping) else recipe
    return Path("runs", Path(name).stem)


def source_of(recipe: Recipe, data: "Data | Source | None") -> Source:
    """Open `data`, or else the recipe's default data, with the recipe's columns and scale."""
    models = models_of(recipe)
    if not isinstance(data, Source):
        data = open_source(data, all(config.data.sample for config in models))
    return data.read_as(models[0].data)


def train_recipe(
    recipe: Recipe, data: "Data | Source | None", out: PathLike, callbacks: Sequence[Callback] = ()
) -> Summary:
    """Train a recipe into the folder `out`, and return the summary once everything is saved.

    If `out` holds a stopped run of this recipe it is resumed, and a finished one is left as it is.
    """
    source = source_of(recipe, data)
    host.prepare()
    accelerators.warn_of_idle_gpu()
    if isinstance(recipe, Config):
        return train_model(recipe, source, RunFolder(out), callbacks)
    return _train_ensemble(recipe, source, RunFolder(out), callbacks)


def _train_ensemble(
    config: EnsembleConfig,
    source: Source,
    run: RunFolder,
    callbacks: Sequence[Callback],
) -> Summary:
    """Train each member in a folder of its own, and then fit the weights that combine them."""
    if jax.process_count() > 1:
        raise HumorJaxError("An ensemble recipe runs in a single process.")
    begun = run.begun()
    rules = migrations.rules_of(begun.facts["format"]) if begun else migrations.Rules()
    dev = evaluation_rows(rules.as_read(source), "dev", rules.hold_out)
    facts: dict[str, Any] = {
        "format": rules.format,
        "data": {"name": source.name, "fingerprint": dev[0].fingerprint()},
        "versions": host.versions(),
    }
    with run.claim(config, "ensemble", facts):
        folders, seconds = {name: run.inner(MEMBERS, name) for name in config.members}, {}
        for name, member in config.members.items():
            log.info("Member %s", name)
            named = [labelled(callback, member=name) for callback in callbacks]
            seconds[name] = train_model(member, source, folders[name], named, rules)["wall_seconds"]
        if not run.is_finished:
            started = time.monotonic()
            stored = {name: open_stored(folder.path) for name, folder in folders.items()}
            summary = fit_ensemble(stored, source, config.method).summary
            for name, own in seconds.items():
                summary["members"][name]["wall_seconds"] = own
            summary["wall_seconds"] = round(time.monotonic() - started + sum(seconds.values()), 1)
            run.finish(summary | {"hardware": host.hardware(), "versions": facts["versions"]})
        return run.summary or {}
