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
from humor_jax.runs.folder import RunFolder
from humor_jax.runs.stored import open_stored
from humor_jax.runtime import accelerators, host
from humor_jax.solvers.stacking import fit_ensemble
from humor_jax.stages.run import train_model
from humor_jax.training.logger import Callback, labelled

log = logging.getLogger(__name__)


def default_out(recipe: RecipeLike) -> Path:
    """A dictionary is named after what it extends."""
    name = recipe.get("extends", "recipe") if isinstance(recipe, Mapping) else recipe
    return Path("runs", Path(name).stem)


def source_of(recipe: Recipe, data: "Data | None") -> Source:
    return open_source(data, all(config.data.sample for config in models_of(recipe)))


def train_recipe(
    recipe: Recipe, data: "Data | None", out: PathLike, callbacks: Sequence[Callback] = ()
) -> dict[str, Any]:
    host.prepare()
    accelerators.warn_of_idle_gpu()
    source = source_of(recipe, data)
    if isinstance(recipe, Config):
        return train_model(recipe, source, out, callbacks)
    return _train_ensemble(recipe, source, RunFolder(out), callbacks)


def _train_ensemble(
    config: EnsembleConfig, source: Source, run: RunFolder, callbacks: Sequence[Callback]
) -> dict[str, Any]:
    if jax.process_count() > 1:
        raise HumorJaxError("An ensemble recipe runs in a single process.")
    dev = evaluation_rows(source, "dev")
    facts: dict[str, Any] = {
        "data": {"name": source.name, "fingerprint": dev[0].fingerprint()},
        "versions": host.versions(),
    }
    with run.claim(config, "ensemble", facts):
        members = {}
        for name, member in config.members.items():
            log.info("Member %s", name)
            named = [labelled(callback, member=name) for callback in callbacks]
            members[name] = train_model(member, source, run.path / "members" / name, named)
        if run.summary is None:
            started = time.monotonic()
            stored = {name: open_stored(run.path / "members" / name) for name in members}
            fitted = fit_ensemble(stored, dev, config.method)
            seconds = time.monotonic() - started
            for name, summary in members.items():
                fitted.summary["members"][name]["wall_seconds"] = summary["wall_seconds"]
                seconds += summary["wall_seconds"]
            run.finish(
                {
                    **fitted.summary,
                    "wall_seconds": round(seconds, 1),
                    "hardware": host.hardware(),
                    "versions": facts["versions"],
                }
            )
        return run.summary or {}
