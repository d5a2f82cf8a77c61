"""A sweep's YAML: systems to compare, the settings that dev chooses among for each, and seeds."""

import hashlib
import itertools
import logging
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field, ValidationError

from humor_jax.config.recipes import explain, flatten, names, resolve
from humor_jax.config.schema import Recipe, Section, models_of
from humor_jax.config.yaml_text import read_yaml
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike

GridLike = PathLike | Mapping[str, Any]

MAX_CELLS = 10_000
_ALL_ROWS = 2**31 - 1
_SWEEP_FILES = ("sweep.json", "results.csv", "results.md")
# A step reads these as arguments, or never, so changing them compiles nothing.
_NOT_COMPILED = {"seed", "learning_rate", "schedule", "warmup", "epochs", "max_steps", "patience"}
_NOT_DEV = {"funlines", "features", "folds", "refit"}  # Keys of `data` that leave dev as it is.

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
        choices = {
            repr([(m.data.model_dump(exclude=_NOT_DEV), m.train.init_from) for m in models])
            for models in (models_of(candidate.cells[0].recipe) for candidate in self.candidates)
        }
        return len(choices) > 1

    @cached_property
    def judged_as(self) -> Recipe:
        """The recipe on whose data and subtask all candidates are scored, where theirs differ."""
        recipes = [candidate.cells[0].recipe for candidate in self.candidates]
        return min(
            recipes, key=lambda r: min((m.data.sample, m.data.subtask) for m in models_of(r))
        )


def is_grid(path: Path) -> bool:
    return os.path.isfile(path) and "recipes" in read_yaml(path)


def load_grid(source: GridLike, overrides: Mapping[str, Any]) -> list[System]:
    """Resolve every cell, so that a mistake in any is found before the first one trains."""
    if isinstance(source, Mapping):
        path = Path("The grid")
        grid = spelled = _validated(source, path)
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        grid = _validated(read_yaml(path), path)
        # Folders are named after values as plain YAML reads them: 3e-4 stays 3e-4.
        spelled = _validated(yaml.safe_load(path.read_bytes()), path)
    else:
        raise HumorJaxError(f"A grid is a YAML file or a dictionary, not {source!r:.80}.")
    axes = [_axes(entry, grid, path, overrides) for entry in grid.recipes]
    labels = [_axes(entry, spelled, path, overrides) for entry in spelled.recipes]
    seeds = [{"train.seed": seed} for seed in grid.seeds if "train.seed" not in overrides] or [{}]
    if len(seeds) * sum(math.prod(map(len, own.values())) for own in axes) > MAX_CELLS:
        raise HumorJaxError(f"{path} has over {MAX_CELLS:,} cells. Split it into several sweeps.")
    systems = []
    for entry, own, shown in zip(grid.recipes, axes, labels, strict=True):
        fixed = flatten(grid.set) | flatten(entry.set) | dict(overrides)
        points = zip(_points(own), _points(shown), strict=True)
        systems.append(_resolve(entry, path, fixed, points, seeds))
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


def _validated(content: Mapping[str, Any], path: Path) -> _Grid:
    if isinstance(entries := content.get("recipes"), list):
        recipes = [{"recipe": e} if isinstance(e, str) else e for e in entries]
        content = {**content, "recipes": recipes}
    try:
        return _Grid.model_validate(content)
    except ValidationError as error:
        raise HumorJaxError(f"{path}: {explain(error)}") from None


def _points(axes: Mapping[str, list]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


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
    points: Iterable[tuple[dict[str, Any], dict[str, Any]]],
    seeds: list[dict[str, int]],
) -> System:
    name = entry.name or Path(entry.recipe).stem
    recipe = entry.recipe if entry.recipe in names() else path.parent / entry.recipe
    candidates, warnings = [], []
    for settings, shown in points:
        label = "_".join(f"{key.rpartition('.')[2]}={value}" for key, value in shown.items())
        folder = Path(_slug(name), _slug(label or "recipe"))
        cells, settings = [], settings | _whole_dev(recipe, fixed, settings)
        for seed in seeds:
            config, ignored = resolve(recipe, fixed | settings | seed)
            cells.append(Cell(config, folder / f"seed-{seed.get('train.seed', 'default')}"))
            warnings += ignored
        candidates.append(Candidate(shown, cells))
    for warning in dict.fromkeys(warnings):
        log.warning("%s: %s", name, warning)
    return System(name, entry.published, candidates)


def _whole_dev(recipe: PathLike, fixed: dict[str, Any], settings: dict[str, Any]) -> dict[str, int]:
    """`data.limit` would cut dev too, and a grid over it would validate on different rows.

    All of dev is used, and not the largest limit, so that the grid can grow later.
    """
    keys = [
        key.removesuffix("limit") + "dev_limit" for key in settings if key.endswith("data.limit")
    ]
    if keys and not any(m.data.dev_limit for m in models_of(resolve(recipe, fixed | settings)[0])):
        return dict.fromkeys(keys, _ALL_ROWS)
    return {}


def _slug(text: str) -> str:
    """A folder name. Where the text had to be changed, a digest keeps it distinct."""
    slug = re.sub(r"[^\w=+.-]+", "-", text).strip("-.")[:80]
    slug = slug.encode()[:248].decode(errors="ignore")  # A file's name has at most 255 bytes.
    if slug == text and slug not in _SWEEP_FILES:
        return slug
    return f"{slug}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
