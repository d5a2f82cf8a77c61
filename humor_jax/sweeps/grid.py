"""A sweep's YAML: systems to compare, the settings that dev chooses among for each, and seeds."""

import hashlib
import itertools
import logging
import math
import os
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
# A step reads these as arguments, or never, so changing them compiles nothing.
_NOT_COMPILED = {"seed", "learning_rate", "schedule", "warmup", "epochs", "max_steps", "patience"}

log = logging.getLogger(__name__)


class _Entry(Section):
    recipe: str
    name: str = ""
    set: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    published: dict[str, float] = Field(default_factory=dict)


class _Grid(Section):
    description: str = ""
    recipes: Annotated[list[_Entry], Field(min_length=1)]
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

    @cached_property
    def starts_from(self) -> tuple[str, ...]:
        """The encoders and stored models whose weights it reads."""
        return tuple(m.train.init_from or m.encoder.name for m in models_of(self.recipe))

    @cached_property
    def program(self) -> str:
        """Equal for cells that run the same compiled programs."""
        others: Any = {"description": True, "kernel": {"widths", "ridges"}, "train": _NOT_COMPILED}
        return repr([model.model_dump(exclude=others) for model in models_of(self.recipe)])


@dataclass(frozen=True)
class Candidate:
    """One point of a system's grid, with a cell for each seed."""

    settings: dict[str, Any]
    cells: list[Cell]


@dataclass(frozen=True)
class System:
    """An entry of `recipes`, and a row of the sweep's table. Dev selects one of its candidates."""

    name: str
    published: dict[str, float]
    candidates: list[Candidate]

    @property
    def cells(self) -> list[Cell]:
        return [cell for candidate in self.candidates for cell in candidate.cells]

    @cached_property
    def varies_dev(self) -> bool:
        """Whether its candidates may be validated on different rows.

        The `data` keys choose the rows, and any that `train.init_from` has seen are left out.
        """
        recipes = [candidate.cells[0].recipe for candidate in self.candidates]
        return len({repr([(m.data, m.train.init_from) for m in models_of(r)]) for r in recipes}) > 1


def is_grid(path: Path) -> bool:
    return os.path.isfile(path) and "recipes" in read_yaml(path)


def load_grid(path: Path, overrides: Mapping[str, Any]) -> list[System]:
    """Resolve every cell, so that a mistake in any is found before the first one trains."""
    content = read_yaml(path)
    if isinstance(entries := content.get("recipes"), list):
        content["recipes"] = [{"recipe": e} if isinstance(e, str) else e for e in entries]
    try:
        grid = _Grid.model_validate(content)
    except ValidationError as error:
        raise HumorJaxError(f"{path}: {explain(error)}") from None
    axes = [_axes(entry, grid, path, overrides) for entry in grid.recipes]
    seeds = [{"train.seed": seed} for seed in grid.seeds if "train.seed" not in overrides] or [{}]
    if len(seeds) * sum(math.prod(map(len, own.values())) for own in axes) > MAX_CELLS:
        raise HumorJaxError(f"{path} has over {MAX_CELLS:,} cells. Split it into several sweeps.")
    systems = [
        _resolve(entry, path, flatten(grid.set) | flatten(entry.set) | dict(overrides), own, seeds)
        for entry, own in zip(grid.recipes, axes, strict=True)
    ]
    folders = [cell.folder for cell in select_cells(systems)]
    if len(set(folders)) < len(folders) or len({own.name for own in systems}) < len(systems):
        raise HumorJaxError(f"{path} repeats a row's name, a seed or a value in a grid.")
    return systems


def select_cells(
    systems: Sequence[System], only: str = "*", shard: str | None = None
) -> list[Cell]:
    cells = [cell for own in systems if fnmatchcase(own.name, only) for cell in own.cells]
    if not cells:
        raise HumorJaxError(f"No row's name matches {only!r}.")
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard or "0/1")
    if not match or int(match[1]) >= int(match[2]):
        raise HumorJaxError(f"--shard takes I/N with I from 0 to N-1, not {shard}.")
    return cells[int(match[1]) :: int(match[2])]


def by_program(cells: Sequence[Cell]) -> list[list[Cell]]:
    """Cells that share their programs. Groups that read the same weights are neighbours."""
    by_weights: dict[tuple[str, ...], dict[str, list[Cell]]] = {}
    for cell in cells:
        by_weights.setdefault(cell.starts_from, {}).setdefault(cell.program, []).append(cell)
    return [group for groups in by_weights.values() for group in groups.values()]


def _axes(entry: _Entry, grid: _Grid, path: Path, overrides: Mapping[str, Any]) -> dict[str, list]:
    axes = flatten(grid.grid) | flatten(entry.grid)
    axes = {key: values for key, values in axes.items() if key not in overrides}
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise HumorJaxError(f"{path}: the grid's {key} must be a list of values.")
        if key == "train.seed":
            raise HumorJaxError(f"{path}: list seeds under `seeds`, so that dev does not pick one.")
    return axes


def _resolve(
    entry: _Entry,
    path: Path,
    fixed: dict[str, Any],
    axes: dict[str, list],
    seeds: list[dict[str, int]],
) -> System:
    name = entry.name or Path(entry.recipe).stem
    recipe = entry.recipe if entry.recipe in names() else path.parent / entry.recipe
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
    return System(name, entry.published, candidates)


def _slug(text: str) -> str:
    """A folder name. Where the text had to be changed, a digest keeps it distinct."""
    slug = re.sub(r"[^\w=+.-]+", "-", text).strip("-.")[:80]
    slug = slug.encode()[:248].decode(errors="ignore")  # A file's name has at most 255 bytes.
    if slug == text and slug not in _SWEEP_FILES:
        return slug
    return f"{slug}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
