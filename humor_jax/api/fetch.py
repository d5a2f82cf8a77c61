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
from humor_jax.sweeps.grid import Cell, by_compiled_settings, is_grid, load_grid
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
    cells = {name: _cells(name, overrides) for name in names}
    with reusing_encoders():
        for name, cell in ((name, cell) for name, own in cells.items() for cell in own):
            for downloaded in _download(cell.recipe, sources):
                if downloaded not in ready:
                    ready.add(downloaded)
                    yield downloaded
            for model in cell.earlier_models:
                _download_model(model, may_be_missing=is_grid(Path(name)))
    for name in (DEFAULT_PROPOSER, TOPIC_ENCODER) if suggest else ():
        pretrained = HuggingFaceFolder.find(name)
        pretrained.prepare()
        yield pretrained.name


def _cells(name: str, overrides: Mapping[str, Any]) -> list[Cell]:
    """A cell for the recipe, or enough of the grid's cells to cover all its data and encoders."""
    if not is_grid(Path(name)):
        return [Cell(load_recipe(name, overrides), Path())]
    cells = [cell for system in load_grid(name, overrides) for cell in system.cells]
    return [group[0] for group in by_compiled_settings(cells)]


def _download(recipe: Recipe, sources: Sources) -> Iterator[str]:
    source = sources.for_recipe(recipe)
    evaluation_rows(source, "dev")
    yield source.name
    for model in models_of(recipe):
        pretrained = open_pretrained(model.encoder)
        pretrained.prepare()
        require_fit(model, pretrained)
        yield pretrained.name


def _download_model(name: str, may_be_missing: bool) -> None:
    try:
        open_stored(name)
    except HumorJaxError as error:
        if not may_be_missing:
            raise
        log.warning("%s That is expected if the sweep itself trains that model.", error)
