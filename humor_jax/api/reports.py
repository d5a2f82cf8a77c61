"""`report`: describe and compare models, files of predictions and sweeps."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from humor_jax.analysis import page, predictions
from humor_jax.analysis.findings import findings
from humor_jax.analysis.naming import Arguments, systems_of
from humor_jax.api.arguments import guard_output, require_path
from humor_jax.api.recorded_data import source_for
from humor_jax.config.recipes import reading_from
from humor_jax.config.schema import DataConfig
from humor_jax.data.rows import Rows
from humor_jax.data.sources import Source, data_kind, open_source
from humor_jax.data.splits import Splits, evaluation_rows, load_splits
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, write_text
from humor_jax.runs.held_out import unseen_rows, unseen_split
from humor_jax.runs.stored import open_stored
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
    overrides: Mapping[str, Any] | None = None,
    precision: Literal["float32", "bfloat16"] = "float32",
    force: bool = False,
) -> dict[str, Any]:
    """Compare systems on the rows that none of them trained on. Returns the report's JSON form.

    `models` is a path, a list of paths, or a dictionary of paths by name. Each is a model, a file
    of predictions or a sweep. `out` is an .html, .json, .md or .tex file to write, or "-" to print
    Markdown. Only with `force` does it replace a file that is not a report. Without a model to
    say how `data` is read, `overrides` sets `data.columns` and `data.scale`.
    """
    if split not in ("dev", "test"):
        raise HumorJaxError(f"split is {split!r}, not dev or test.")
    if precision not in ("float32", "bfloat16"):
        raise HumorJaxError(f"precision is {precision!r}, not float32 or bfloat16.")
    if not isinstance(overrides, Mapping | None):
        raise HumorJaxError(f"overrides is a dictionary of keys and values, not {overrides!r}.")
    require_path(out or "-", "out")
    file = None if out in (None, "-", Path("-")) else Path(out or "")
    if file:
        guard_output(file, force, page.is_report)
    form = page.form_of(file) if file else "md"

    systems = systems_of(models)
    files = {name: paths[0] for name, paths in systems.items() if os.path.isfile(paths[0])}
    trained = {name: paths for name, paths in systems.items() if name not in files}
    if trained and overrides:
        raise HumorJaxError("--set goes with predictions alone. A model knows how files are read.")
    if trained:
        host.prepare()
    opened = lru_cache(_MODELS_IN_MEMORY)(open_stored)
    stored = [predictions.without_weights(opened(p)) for paths in trained.values() for p in paths]
    if stored:
        source = source_for(stored[0], data)
    else:
        source = open_source(data).read_as(reading_from(overrides or {}))
    whole = evaluation_rows(source, split) if files else []
    unseen = unseen_rows(stored, whole) if files else unseen_split(stored, source, split)
    tables = unseen.tables

    # Files come first, so that a fault in one does not wait for the models.
    predicted = {name: predictions.of_file(path, whole, unseen) for name, path in files.items()}
    for name, paths in trained.items():
        predicted[name] = predictions.of_models(map(opened, paths), tables, precision)
    splits = _splits(source, tables)
    kind = data_kind(source, splits[0].dev if splits else tables[0])
    found = {"format": 1, "split": split, "left_out": unseen.left_out} | findings(
        {name: predicted[name] for name in systems}, tables, [own.train for own in splits], kind
    )

    figures = {}
    if form == "html":
        from humor_jax.analysis import plots

        for name, own in predicted.items():
            model = opened(trained[name][0]) if name in trained else None
            has_grades = own.grades is not None and tables[0].target != "preference"
            grades = own.grades[0] if own.grades is not None and has_grades else None
            figures[name] = plots.figures(tables[0].grades.ravel(), grades, model)
    if file:
        write_text(file, page.render(found, figures, form))
    elif out is not None:
        print(page.render(found, figures, form), end="")
    return found


def _splits(source: Source, tables: Sequence[Rows]) -> list[Splits]:
    """For each table's subtask that has training rows. Without them there is just no baseline."""
    splits = []
    for rows in tables:
        with suppress(HumorJaxError):
            splits.append(load_splits(source, DataConfig.model_validate({"subtask": rows.subtask})))
    return splits
