"""Training whatever a recipe describes: one model, or an ensemble's members and their weights."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from humor_jax.config.recipes import RecipeLike
from humor_jax.config.schema import Config, EnsembleConfig, Recipe, models_of
from humor_jax.data.sources import Data, Source, data_kind, open_source
from humor_jax.data.splits import evaluation_rows
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike
from humor_jax.runs import migrations
from humor_jax.runs.folder import MEMBERS, RunFolder
from humor_jax.runs.stored import open_stored
from humor_jax.runtime import accelerators, host
from humor_jax.runtime.cluster import together
from humor_jax.runtime.devices import Devices
from humor_jax.solvers.stacking import fit_ensemble
from humor_jax.stages.job import Job
from humor_jax.stages.run import Conclude, Summary, train_model
from humor_jax.training.logger import Callback, labelled

log = logging.getLogger(__name__)


def default_out(recipe: RecipeLike) -> Path:
    """A dictionary is named after what it extends."""
    name = recipe.get("extends", "recipe") if isinstance(recipe, Mapping) else recipe
    return Path("runs", Path(name).stem)


def source_of(recipe: Recipe, data: "Data | None") -> Source:
    models = models_of(recipe)
    return open_source(data, all(config.data.sample for config in models)).read_as(models[0].data)


def train_recipe(
    recipe: Recipe, data: "Data | None", out: PathLike, callbacks: Sequence[Callback] = ()
) -> Summary:
    """Train in `out`, or resume there, or find it finished."""
    return train_unconcluded(recipe, source_of(recipe, data), out, callbacks)()


def train_unconcluded(
    recipe: Recipe, source: Source, out: PathLike, callbacks: Sequence[Callback] = ()
) -> Conclude:
    """The part of `train_recipe` that needs the devices. Call the result to do the rest."""
    host.prepare()
    accelerators.warn_of_idle_gpu()
    if isinstance(recipe, Config):
        return _train_one(recipe, source, RunFolder(out), callbacks)
    summary = _train_ensemble(recipe, source, RunFolder(out), callbacks)
    return lambda: summary


def _train_one(
    config: Config,
    source: Source,
    run: RunFolder,
    callbacks: Sequence[Callback],
    rules: migrations.Rules | None = None,
) -> Conclude:
    started = time.monotonic()
    with together():
        devices = Devices.choose(config.train.devices, config.train.parallel)
        job = Job.of(config, source, devices, run, rules)
    if data_kind(source, job.stages[-1].splits.dev) == "sample" and not run.is_finished:
        log.info("The sample is model-written and model-labelled, for trying the tool only.")
    return train_model(job, run, callbacks, started)


def _train_ensemble(
    config: EnsembleConfig,
    source: Source,
    run: RunFolder,
    callbacks: Sequence[Callback],
) -> Summary:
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
            conclude = _train_one(member, source, folders[name], named, rules)
            seconds[name] = conclude()["wall_seconds"]
        if not run.is_finished:
            started = time.monotonic()
            stored = {name: open_stored(folder.path) for name, folder in folders.items()}
            summary = fit_ensemble(stored, source, config.method).summary
            for name, own in seconds.items():
                summary["members"][name]["wall_seconds"] = own
            summary["wall_seconds"] = round(time.monotonic() - started + sum(seconds.values()), 1)
            run.finish(summary | {"hardware": host.hardware(), "versions": facts["versions"]})
        return run.summary or {}
