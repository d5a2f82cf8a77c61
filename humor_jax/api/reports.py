"""`report`: describe and compare models, files of predictions and sweeps."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from humor_jax.analysis import page, predictions
from humor_jax.analysis.findings import Predictions, TargetGroup, findings
from humor_jax.analysis.naming import Arguments, systems_of
from humor_jax.api.arguments import guard_output, require_path
from humor_jax.api.recorded_data import source_for
from humor_jax.config.recipes import flat_overrides, reading_from
from humor_jax.config.schema import DataConfig
from humor_jax.data.rows import Rows
from humor_jax.data.sources import Source, data_kind, open_source
from humor_jax.data.splits import Splits, load_splits
from humor_jax.data.submissions import answered_tables
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, write_text
from humor_jax.runs.held_out import split_tables, unseen_rows, unseen_split
from humor_jax.runs.readings import as_judged, reading_for
from humor_jax.runs.stored import Stored, open_stored
from humor_jax.runtime import host

if TYPE_CHECKING:
    from humor_jax.data.sources import Data

_MODELS_IN_MEMORY = 6


def report(
    models: Arguments,
    *,
    out: PathLike | None = None,
    data: "Data | None" = None,
    split: Literal["dev", "test"] = "dev",
    only: str | Sequence[str] | None = None,
    table: bool = False,
    overrides: Mapping[str, Any] | None = None,
    precision: Literal["float32", "bfloat16"] = "float32",
    force: bool = False,
) -> dict[str, Any]:
    """Judge systems on rows that they did not train on, and return the report's JSON form.

    `models` is a path, a list of paths, or a dictionary of paths by name. Each path is a model, a
    file of predictions or a sweep. A model is judged on the column that it was trained on, and is
    compared only with the systems that share that target. `only` is a pattern such as "lmml-*", or
    a list of patterns, that picks a sweep's rows by name.

    `out` is an .html, .json, .md or .tex file to write, or "-" to print Markdown. With `table`, it
    gets only the table of results. A file that is not a report is replaced only with `force`.

    `overrides` says how to read `data`, as in {"data.columns.grade": "stars"}, and applies to
    every system.
    """
    if split not in ("dev", "test"):
        raise HumorJaxError(f"split is {split!r}, not dev or test.")
    if precision not in ("float32", "bfloat16"):
        raise HumorJaxError(f"precision is {precision!r}, not float32 or bfloat16.")
    overrides = flat_overrides(overrides)
    patterns = [only] if isinstance(only, str) else only or []
    if not isinstance(patterns, Sequence) or not all(isinstance(p, str) for p in patterns):
        raise HumorJaxError(f"only is a pattern or a list of patterns, not {only!r}.")
    require_path(out or "-", "out")
    file = None if out in (None, "-", Path("-")) else Path(out or "")
    if file:
        guard_output(file, force, page.is_report)
    form = page.form_of(file) if file else "md"
    if table and form == "json":
        raise HumorJaxError(f"--table writes .tex, .md or .html, and {file} is JSON.")

    systems = systems_of(models, patterns)
    files = {name: paths[0] for name, paths in systems.items() if os.path.isfile(paths[0])}
    opened = lru_cache(_MODELS_IN_MEMORY)(open_stored)
    if len(files) < len(systems):
        host.prepare()
        stored = {
            name: [predictions.without_weights(opened(path)) for path in paths]
            for name, paths in systems.items()
            if name not in files
        }
        targets = _by_target(stored, data, split, overrides)
    else:
        targets = [_Entrants(open_source(data).read_as(reading_from(overrides)))]
    if files:
        _for_files(targets).files = files
    groups = [_judge(own, systems, split, opened, precision) for own in targets]
    found = findings(_named_apart(groups), split)

    if out is None:
        return found
    if table:
        text = page.render_table(found, form)
    else:
        firsts = {name: paths[0] for name, paths in systems.items() if name not in files}
        text = page.render(found, _figures(groups, firsts, opened) if form == "html" else {}, form)
    if file:
        write_text(file, text)
    else:
        print(text, end="")
    return found


@dataclass
class _Entrants:
    """The systems that share a target, before they have predicted anything."""

    source: Source  # The data, set to read its grades from this target's column.
    other_scale: bool = False  # Whether the models grade on another scale than that column.
    models: dict[str, list[Stored]] = field(default_factory=dict)  # Each system's seeds.
    files: dict[str, str] = field(default_factory=dict)


def _by_target(
    stored: Mapping[str, list[Stored]],
    data: "Data | None",
    split: str,
    overrides: Mapping[str, Any] | None,
) -> list[_Entrants]:
    """Group the models whose own ways of reading the data give the same rows and gold grades.

    Without `data`, each target is read from the data of the first model that predicts it.
    """
    everyone = [seed for seeds in stored.values() for seed in seeds]
    sources: dict[str, Source] = {}
    groups: dict[object, _Entrants] = {}
    for name, seeds in stored.items():
        reading = reading_for(seeds[0], overrides)
        if (target := reading.predicts.casefold()) not in sources:
            sources[target] = source_for(seeds[0], data, overrides)
        source = sources[target].read_as(reading)
        tables = split_tables(everyone, source, split)
        other_scale = as_judged(seeds[0], tables[0]).other_scale
        key = other_scale, *((rows.target, rows.fingerprint()) for rows in tables)
        groups.setdefault(key, _Entrants(source, other_scale)).models[name] = seeds
    return list(groups.values())


def _for_files(targets: Sequence[_Entrants]) -> _Entrants:
    """Choose the group that the files of predictions join.

    A file does not say what it predicts, so it is an error if the models have several targets.
    """
    candidates = [own for own in targets if not own.other_scale] or targets
    if len(candidates) > 1:
        raise HumorJaxError(
            "A file of predictions does not say what it predicts, and these models predict "
            f"different things: {'; '.join(own.source.data.predicts for own in candidates)}. "
            "Report the file with the models of one target. --only picks a sweep's rows."
        )
    return candidates[0]


def _judge(
    entrants: _Entrants,
    systems: Mapping[str, Sequence[str]],
    split: str,
    opened: Callable[[str], Stored],
    precision: str,
) -> TargetGroup:
    """Gather each system's predictions for the rows that none of the group's models trained on."""
    source, files = entrants.source, entrants.files
    models = [seed for seeds in entrants.models.values() for seed in seeds]
    predicted: dict[str, Predictions] = {}
    if files:  # They come first, so that a fault in one is found before any model is run.
        if models:
            whole = split_tables(models, source, split)
        else:
            whole = answered_tables(next(iter(files.values())), source, split)
        unseen = unseen_rows(models, whole)
        predicted = {name: predictions.of_file(path, whole, unseen) for name, path in files.items()}
    else:
        unseen = unseen_split(models, source, split)
    tables = unseen.tables
    if entrants.other_scale:
        tables = [replace(rows, other_scale=True) for rows in tables]
    for name in entrants.models:
        predicted[name] = predictions.of_models(map(opened, systems[name]), tables, precision)
    splits = _training_splits(source, tables)
    return TargetGroup(
        name=tables[0].settled(source.data).predicts + ", on another scale" * entrants.other_scale,
        systems={name: predicted[name] for name in systems if name in predicted},
        tables=tables,
        train=[own.train for own in splits],
        data_kind=data_kind(source, splits[0].dev if splits else tables[0]),
        left_out=unseen.left_out,
    )


def _training_splits(source: Source, tables: Sequence[Rows]) -> list[Splits]:
    """Load the training rows of each table's subtask. A subtask without any gets no baseline."""
    splits = []
    for rows in tables:
        with suppress(HumorJaxError):
            splits.append(load_splits(source, DataConfig.model_validate({"subtask": rows.subtask})))
    return splits


def _named_apart(groups: Sequence[TargetGroup]) -> list[TargetGroup]:
    """Number the groups that share a name, as when models read their texts from other columns."""
    names = [group.name for group in groups]
    return [
        group._replace(name=f"{group.name}, set {number}") if names.count(group.name) > 1 else group
        for number, group in enumerate(groups, 1)
    ]


def _figures(
    groups: Sequence[TargetGroup], paths: Mapping[str, str], opened: Callable[[str], Stored]
) -> dict[str, dict[str, str]]:
    """Draw each system's plots. `paths` has the first seed of each system that is a model."""
    from humor_jax.analysis import plots  # Matplotlib is slow to import.

    return {
        name: plots.figures(
            group.tables[0], own.grades, opened(paths[name]) if name in paths else None
        )
        for group in groups
        for name, own in group.systems.items()
    }
