"""A sweep's YAML: rows to report, the settings that dev chooses among for each, and seeds."""

import hashlib
import itertools
import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from humor_jax.config.recipes import explain, flatten, names, resolve
from humor_jax.config.schema import Recipe, Section, models_of
from humor_jax.config.yaml_text import read_yaml
from humor_jax.errors import HumorJaxError

MAX_CELLS = 10_000
_SWEEP_FILES = ("sweep.json", "results.csv", "results.md")

log = logging.getLogger(__name__)


class _Row(Section):
    recipe: str
    name: str = ""
    set: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    published: dict[str, float] = Field(default_factory=dict)


class _Grid(Section):
    description: str = ""
    recipes: Annotated[list[_Row], Field(min_length=1)]
    set: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    seeds: list[int] = Field(default_factory=list)


@dataclass(frozen=True)
class Cell:
    recipe: Recipe
    folder: Path  # Within the sweep's.

    @property
    def needs_several_devices(self) -> bool:
        return any((model.train.devices or 1) > 1 for model in models_of(self.recipe))

    @cached_property
    def frozen_features(self) -> str | None:
        """Equal for cells that pass the same rows through the same frozen encoders."""
        inputs = [(m.data, m.views, m.encoder) for m in models_of(self.recipe) if m.cacheable]
        return repr(inputs) if inputs else None


@dataclass(frozen=True)
class Candidate:
    """One point of a row's grid, with a cell for each seed."""

    settings: dict[str, Any]
    cells: list[Cell]


@dataclass(frozen=True)
class Row:
    name: str
    published: dict[str, float]
    candidates: list[Candidate]


def load_grid(path: Path, overrides: Mapping[str, Any]) -> list[Row]:
    """Resolve every cell, so that a mistake in any is found before the first one trains."""
    content = read_yaml(path)
    if isinstance(entries := content.get("recipes"), list):
        content["recipes"] = [{"recipe": e} if isinstance(e, str) else e for e in entries]
    try:
        grid = _Grid.model_validate(content)
    except ValidationError as error:
        raise HumorJaxError(f"{path}: {explain(error)}") from None
    axes = [_axes(row, grid, path, overrides) for row in grid.recipes]
    seeds = [{"train.seed": seed} for seed in grid.seeds if "train.seed" not in overrides] or [{}]
    if len(seeds) * sum(math.prod(map(len, own.values())) for own in axes) > MAX_CELLS:
        raise HumorJaxError(f"{path} has over {MAX_CELLS:,} cells. Split it into several sweeps.")
    rows = [
        _resolve(row, path, flatten(grid.set) | flatten(row.set) | dict(overrides), own, seeds)
        for row, own in zip(grid.recipes, axes, strict=True)
    ]
    folders = [cell.folder for cell in select_cells(rows, "*", None)]
    if len(set(folders)) < len(folders) or len({row.name for row in rows}) < len(rows):
        raise HumorJaxError(f"{path} repeats a row's name, a seed or a value in a grid.")
    return rows


def select_cells(rows: Sequence[Row], only: str, shard: str | None) -> list[Cell]:
    chosen = [row for row in rows if fnmatchcase(row.name, only)]
    if not chosen:
        raise HumorJaxError(f"No row's name matches {only!r}.")
    cells = [cell for row in chosen for candidate in row.candidates for cell in candidate.cells]
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard or "0/1")
    if not match or int(match[1]) >= int(match[2]):
        raise HumorJaxError(f"--shard takes I/N with I from 0 to N-1, not {shard}.")
    return cells[int(match[1]) :: int(match[2])]


def _axes(row: _Row, grid: _Grid, path: Path, overrides: Mapping[str, Any]) -> dict[str, list]:
    axes = {k: v for k, v in (flatten(grid.grid) | flatten(row.grid)).items() if k not in overrides}
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise HumorJaxError(f"{path}: the grid's {key} must be a list of values.")
        if key == "train.seed":
            raise HumorJaxError(f"{path}: list seeds under `seeds`, so that dev does not pick one.")
    return axes


def _resolve(
    row: _Row, path: Path, fixed: dict[str, Any], axes: dict[str, list], seeds: list[dict[str, int]]
) -> Row:
    name = row.name or Path(row.recipe).stem
    recipe = row.recipe if row.recipe in names() else path.parent / row.recipe
    candidates, warnings = [], []
    for values in itertools.product(*axes.values()):
        settings = dict(zip(axes, values, strict=True))
        label = "_".join(f"{key.rpartition('.')[2]}={value}" for key, value in settings.items())
        folder = Path(_slug(name), _slug(label or "recipe"))
        cells = []
        for seed in seeds:
            config, ignored = resolve(recipe, fixed | settings | seed)
            cells.append(Cell(config, folder / f"seed-{seed.get('train.seed', 'default')}"))
            warnings += ignored
        candidates.append(Candidate(settings, cells))
    for warning in dict.fromkeys(warnings):
        log.warning("%s: %s", name, warning)
    return Row(name, row.published, candidates)


def _slug(text: str) -> str:
    """A folder name. Where the text had to be changed, a digest keeps it distinct."""
    slug = re.sub(r"[^\w=+.-]+", "-", text).strip("-.")[:80]
    slug = slug.encode()[:248].decode(errors="ignore")  # A file's name has at most 255 bytes.
    if slug == text and slug not in _SWEEP_FILES:
        return slug
    return f"{slug}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
