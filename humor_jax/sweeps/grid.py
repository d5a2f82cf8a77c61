"""Reading a grid: the systems to compare, the settings to select among for each, and the seeds."""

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
# These keys of `train` do not change the compiled step. It takes them as run-time arguments, or
# never reads them.
_NOT_COMPILED = {"seed", "learning_rate", "schedule", "warmup", "patience"}

log = logging.getLogger(__name__)


class _Entry(Section):
    recipe: str
    name: str = ""
    set: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    published: dict[str, float] = Field(default_factory=dict)


class _GridFile(Section):
    name: str = ""
    description: str = ""
    recipes: Annotated[list[_Entry], Field(min_length=1)]
    set: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    seeds: list[int] = Field(default_factory=list)


@dataclass(frozen=True)
class Cell:
    """One run of a sweep."""

    recipe: Recipe
    folder: Path  # Relative to the sweep's folder.

    @property
    def needs_several_devices(self) -> bool:
        return any((model.train.devices or 1) > 1 for model in models_of(self.recipe))

    @cached_property
    def frozen_features(self) -> str | None:
        """A key that is equal for cells that pass the same rows through the same frozen encoders.

        It is None for a cell that does not use the feature cache.
        """
        models = models_of(self.recipe)
        inputs = [(m.data, m.distill, m.views, m.encoder) for m in models if m.cacheable]
        return repr(inputs) if inputs else None

    @cached_property
    def earlier_models(self) -> tuple[str, ...]:
        """The stored models that the cell reads: those of `train.init_from`, and its teachers."""
        names = ((m.train.init_from, m.distill.teacher) for m in models_of(self.recipe))
        return tuple(filter(None, itertools.chain(*names)))

    @cached_property
    def starts_from(self) -> tuple[str, ...]:
        """The names of the encoders and stored models whose weights the cell reads."""
        return *(model.encoder.name for model in models_of(self.recipe)), *self.earlier_models

    @cached_property
    def compiled_settings(self) -> str:
        """A key made of all the settings that can change which programs the cell compiles.

        Cells with different keys may still share programs, which `program_keys` reveals.
        """
        others: Any = {"description": True, "kernel": {"widths", "ridges"}, "train": _NOT_COMPILED}
        return repr([model.model_dump(exclude=others) for model in models_of(self.recipe)])


@dataclass(frozen=True)
class Candidate:
    """One combination of a system's settings, with a cell for each seed."""

    settings: dict[str, Any]
    cells: list[Cell]


@dataclass(frozen=True)
class System:
    """An entry of `recipes`, which is a row of the grid. One candidate is selected on dev."""

    name: str
    published: dict[str, float]
    candidates: list[Candidate]

    @property
    def cells(self) -> list[Cell]:
        return [cell for candidate in self.candidates for cell in candidate.cells]

    @cached_property
    def judged_as(self) -> Recipe:
        """The recipe whose data source and subtask are used to score every candidate.

        Where the candidates differ, real data is preferred to the sample, and edits to pairs.
        """
        recipes = [candidate.cells[0].recipe for candidate in self.candidates]
        return min(
            recipes, key=lambda r: min((m.data.sample, m.data.subtask) for m in models_of(r))
        )


@dataclass(frozen=True)
class Grid:
    """One grid file or dictionary. Its rows share a table of results."""

    name: str
    systems: list[System]
    folder: Path = Path()  # Where its tables are written, relative to the sweep's folder.

    @property
    def cells(self) -> list[Cell]:
        return [cell for system in self.systems for cell in system.cells]


def is_grid(path: Path) -> bool:
    return os.path.isfile(path) and "recipes" in read_yaml(path)


def load_grids(sources: GridLike | Sequence[GridLike], overrides: Mapping[str, Any]) -> list[Grid]:
    """Read one grid or several. A grid is named by its key `name`, or else after its file."""
    listed: Sequence[Any] = sources if isinstance(sources, list | tuple) else [sources]
    if not listed:
        raise HumorJaxError("The list of grids is empty.")
    grids: dict[str, Grid] = {}
    for number, source in enumerate(listed, 1):
        path, content, _ = _read(source)
        name = content.name or (f"grid-{number}" if isinstance(source, Mapping) else path.stem)
        if name in grids:
            raise HumorJaxError(
                f"Two grids are named {name}. List each grid once, or give one the key `name`."
            )
        grids[name] = Grid(name, load_grid(source, overrides))
    return list(grids.values())


def load_grid(source: GridLike, overrides: Mapping[str, Any]) -> list[System]:
    """Resolve every cell's recipe, so that a mistake in any is found before the first trains."""
    path, grid, spelled = _read(source)
    axes = [_axes(entry, grid, path, overrides) for entry in grid.recipes]
    labels = [_axes(entry, spelled, path, overrides) for entry in spelled.recipes]
    seeds = [{"train.seed": seed} for seed in grid.seeds if "train.seed" not in overrides] or [{}]
    if len(seeds) * sum(math.prod(map(len, own.values())) for own in axes) > MAX_CELLS:
        raise HumorJaxError(f"{path} has over {MAX_CELLS:,} cells. Split it into several grids.")
    systems = []
    for entry, own, shown in zip(grid.recipes, axes, labels, strict=True):
        fixed = flatten(grid.set) | flatten(entry.set) | dict(overrides)
        points = zip(_points(own), _points(shown), strict=True)
        systems.append(_resolve(entry, path, fixed, points, seeds))
    folders = [cell.folder for system in systems for cell in system.cells]
    if len(set(folders)) < len(folders) or len({own.name for own in systems}) < len(systems):
        raise HumorJaxError(f"{path} repeats a row's name, a seed or a value in a grid.")
    return systems


def select_cells(grids: Sequence[Grid], only: str = "*", shard: str | None = None) -> list[Cell]:
    """The cells to train, each listed once. `only` is a glob for ROW or for GRID/ROW."""
    by_folder = {
        cell.folder: cell
        for grid in grids
        for system in grid.systems
        if system.name == only
        or fnmatchcase(system.name, only)
        or _matches_with_grid(grid, system, only)
        for cell in system.cells
    }
    if not by_folder:
        raise HumorJaxError(f"No row's name matches {only!r}.")
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard or "0/1")
    if not match or int(match[1]) >= int(match[2]):
        raise HumorJaxError(f"--shard takes I/N with I from 0 to N-1, not {shard}.")
    return list(by_folder.values())[int(match[1]) :: int(match[2])]


def by_compiled_settings(cells: Sequence[Cell]) -> list[list[Cell]]:
    """Group cells by `Cell.compiled_settings`. Groups that read the same weights are adjacent."""
    by_weights: dict[tuple[str, ...], dict[str, list[Cell]]] = {}
    for cell in cells:
        groups = by_weights.setdefault(cell.starts_from, {})
        groups.setdefault(cell.compiled_settings, []).append(cell)
    return [group for groups in by_weights.values() for group in groups.values()]


def folder_name(text: str) -> str:
    """A safe folder name for the text. If the text had to change, a digest keeps it distinct."""
    slug = re.sub(r"[^\w=+.-]+", "-", text).strip("-.")[:80]
    slug = slug.encode()[:248].decode(errors="ignore")  # A file's name has at most 255 bytes.
    if slug == text and slug not in _SWEEP_FILES:
        return slug
    return f"{slug}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _matches_with_grid(grid: Grid, system: System, pattern: str) -> bool:
    return "/" in pattern and fnmatchcase(f"{grid.name}/{system.name}", pattern)


def _read(source: GridLike) -> tuple[Path, _GridFile, _GridFile]:
    """The grid's path, its content, and its content with the values spelt as in the file.

    Folders are named from the third value, where 3e-4 is still the text "3e-4" and not 0.0003.
    """
    if isinstance(source, Mapping):
        path = Path("The grid")
        content = _validated(source, path)
        return path, content, content
    if not isinstance(source, str | os.PathLike):
        raise HumorJaxError(f"A grid is a YAML file or a dictionary, not {source!r:.80}.")
    path = Path(source)
    content = _validated(read_yaml(path), path)
    return path, content, _validated(yaml.safe_load(path.read_bytes()), path)


def _validated(content: Mapping[str, Any], path: Path) -> _GridFile:
    if isinstance(entries := content.get("recipes"), list):
        recipes = [{"recipe": e} if isinstance(e, str) else e for e in entries]
        content = {**content, "recipes": recipes}
    try:
        return _GridFile.model_validate(content)
    except ValidationError as error:
        raise HumorJaxError(f"{path}: {explain(error)}") from None


def _points(axes: Mapping[str, list]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _axes(
    entry: _Entry, grid: _GridFile, path: Path, overrides: Mapping[str, Any]
) -> dict[str, list]:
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
        folder = Path(folder_name(name), folder_name(label or "recipe"))
        cells, settings = [], settings | _whole_dev(recipe, fixed, settings)
        for seed in seeds:
            config, ignored = resolve(recipe, fixed | settings | seed)
            cells.append(Cell(config, folder / f"seed-{seed.get('train.seed', 'default')}"))
            warnings += ignored
        candidates.append(Candidate(shown, cells))
    readings = [models_of(candidate.cells[0].recipe)[0].data for candidate in candidates]
    if len({(data.columns.grade, data.target) for data in readings}) > 1:
        raise HumorJaxError(
            f"{path}: the settings of {name} differ in data.columns.grade or data.target, so dev "
            "cannot compare them. Give each target its own entry under `recipes`."
        )
    for warning in dict.fromkeys(warnings):
        log.warning("%s: %s", name, warning)
    return System(name, entry.published, candidates)


def _whole_dev(recipe: PathLike, fixed: dict[str, Any], settings: dict[str, Any]) -> dict[str, int]:
    """The overrides that keep dev whole in a grid over `data.limit`, which would also cut dev.

    Cutting dev to the grid's largest limit would also make the candidates comparable. But adding a
    larger limit later would then change the settings of the cells that have finished.
    """
    keys = [
        key.removesuffix("limit") + "dev_limit" for key in settings if key.endswith("data.limit")
    ]
    if keys and not any(m.data.dev_limit for m in models_of(resolve(recipe, fixed | settings)[0])):
        return dict.fromkeys(keys, _ALL_ROWS)
    return {}
