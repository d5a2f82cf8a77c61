"""`fetch`: download what recipes and grids need, so that training them needs no network."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from humor_jax.config.recipes import load_recipe
from humor_jax.config.schema import Recipe, models_of
from humor_jax.data.splits import evaluation_rows
from humor_jax.errors import HumorJaxError
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.opening import open_pretrained, require_fit, reusing_encoders
from humor_jax.runs.stored import open_stored
from humor_jax.runtime import host
from humor_jax.suggestions.encoders import DEFAULT_PROPOSER, TOPIC_ENCODER
from humor_jax.sweeps.grid import by_compiled_settings, is_grid, load_grid
from humor_jax.sweeps.sources import Sources

log = logging.getLogger(__name__)


def fetch(
    names: Sequence[str], data: str | None, overrides: Mapping[str, Any], suggest: bool = False
) -> Iterator[str]:
    """Download and check the data and the encoders. Yields each one's name once it is ready.

    Each of `names` is a recipe or a grid.
    """
    host.prepare()
    sources, ready = Sources(data), set[str]()
    recipes = [(recipe, is_grid(Path(n))) for n in names for recipe in _recipes(n, overrides)]
    with reusing_encoders():
        for recipe, is_cell in recipes:
            for name in _download(recipe, sources, ready, is_cell):
                ready.add(name)
                yield name
    for name in (DEFAULT_PROPOSER, TOPIC_ENCODER) if suggest else ():
        pretrained = HuggingFaceFolder.find(name)
        pretrained.prepare()
        yield pretrained.name


def _recipes(name: str, overrides: Mapping[str, Any]) -> list[Recipe]:
    """The recipe itself, or enough of a grid's recipes to cover all its data and encoders."""
    if not is_grid(Path(name)):
        return [load_recipe(name, overrides)]
    cells = [cell for system in load_grid(name, overrides) for cell in system.cells]
    return [group[0].recipe for group in by_compiled_settings(cells)]


def _download(recipe: Recipe, sources: Sources, ready: set[str], is_cell: bool) -> Iterator[str]:
    """Get what one recipe needs, and yield the names that were not `ready` before."""
    source = sources.for_recipe(recipe)
    evaluation_rows(source, "dev")
    if source.name not in ready:
        yield source.name
    for model in models_of(recipe):
        pretrained = open_pretrained(model.encoder)
        if is_new := pretrained.name not in ready:
            pretrained.prepare()
        require_fit(model, pretrained)
        if is_new:
            yield pretrained.name
        try:
            if model.train.init_from:
                open_stored(model.train.init_from)
        except HumorJaxError as error:
            if not is_cell:
                raise
            log.warning("%s That is expected if the sweep itself trains that model.", error)
