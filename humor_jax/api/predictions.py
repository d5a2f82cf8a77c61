"""The commands that read files of rows. They check the files before loading JAX or a model."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from humor_jax.api.arguments import guard_output
from humor_jax.config.recipes import overridden, parse_overrides, reading_from, reading_of
from humor_jax.config.schema import DataConfig
from humor_jax.config.yaml_text import read_yaml
from humor_jax.data import kept, submissions
from humor_jax.data.checks import Skipped
from humor_jax.data.columns import expected_columns
from humor_jax.data.formats import read_standard_input, read_table
from humor_jax.data.metrics import Metrics
from humor_jax.data.rows import USUAL, parse_rows, read_rows
from humor_jax.data.sources import open_source
from humor_jax.errors import HumorJaxError
from humor_jax.files import locate, read_json, write_bytes

log = logging.getLogger(__name__)


def predict_files(
    model: str,
    files: Sequence[Path],
    out: Path | None,
    *,
    interval: bool,
    keep: bool,
    skip_bad_rows: bool,
    precision: Literal["float32", "bfloat16"],
    force: bool,
) -> bytes:
    """Predict, and write to `out`. Returns the bytes, which without `out` are CSV.

    The file `-` is standard input.
    """
    name = out.name if out else ""
    if interval and name.lower().endswith(".zip"):
        raise HumorJaxError("The competition's zip has no place for --interval.")
    skipped: Skipped | None = {} if skip_bad_rows else None
    data = _reading(model)
    names = expected_columns(data)
    read = (
        read_standard_input(names, data) if str(file) == "-" else read_table(file, names, data)
        for file in files
    )
    tables = [parse_rows(table, False, skipped, data) for table in read]
    submissions.check_output(name, tables, keep)
    if out:
        guard_output(out, force, lambda path: submissions.is_submission(path, tables, keep))

    from humor_jax.api.model import load

    loaded = load(model, precision=precision)
    if skipped is not None:
        tables = [loaded.readable_rows(rows, skipped) for rows in tables]
        for (file, row), why in sorted(skipped.items()):
            log.warning("Skipped %s, row %s: %s.", file, row, why.rstrip("."))
        if empty := [rows.name for rows in tables if not len(rows)]:
            raise HumorJaxError(f"{empty[0]} has no row that can be graded.")
    answered = [
        (rows, kept.columns_of(rows) | columns if keep else columns)
        for rows, columns in zip(tables, loaded.predict_rows(tables, interval), strict=True)
    ]
    content = submissions.to_bytes(name, answered)
    if out:
        write_bytes(out.resolve(), content)
    return content


def suggest_for_file(
    model: str, file: str, precision: Literal["float32", "bfloat16"], top: int, **options: Any
) -> list[dict[str, Any]]:
    from humor_jax.api.model import load
    from humor_jax.suggestions.user_files import read_headlines

    headlines = read_headlines(file)
    return load(model, precision=precision).suggest_each(headlines, top, **options)


def evaluate_model(
    model: str,
    file: str | None,
    data: str | None,
    split: Literal["dev", "test", "train"],
    precision: Literal["float32", "bfloat16"],
    assignments: Sequence[str] = (),
) -> Metrics:
    overrides = parse_overrides(assignments)
    reading = overridden(_reading(model), overrides)
    # For an old model that did not record its column of grades, loading has to find that first.
    rows = read_rows(file, True, reading) if file and not reading.lacks_grade_column else file

    from humor_jax.api.model import load

    return load(model, precision=precision).evaluate(
        rows, data=data, split=split, overrides=overrides
    )


def _reading(model: str) -> DataConfig:
    """The settings with which a model reads files. For a folder, they are found without JAX.

    If they cannot be read, the defaults are returned, and `load` reports the fault later.
    """
    folder = locate(model)
    with suppress(HumorJaxError, KeyError, TypeError):
        if not folder.exists():
            from humor_jax.runs.stored import open_stored

            return open_stored(model).data
        facts = read_json(folder / "humor_jax.json")
        if facts["kind"] == "ensemble":
            summary = facts.get("summary") or read_json(folder / "summary.json")
            return reading_of(summary["reading"])
        return reading_of((facts.get("config") or read_yaml(folder / "config.yaml"))["data"])
    return USUAL


def evaluate_predictions(
    path: Path, file: str | None, data: str | None, split: str, assignments: Sequence[str]
) -> Metrics:
    """The metrics of an `id,pred` file or a submission zip, against a graded file or a split."""
    if file and data:
        raise HumorJaxError("Name either a file or --data, not both.")
    reading = reading_from(parse_overrides(assignments))
    if file:
        gold = [read_rows(file, True, reading)]
    else:
        gold = submissions.answered_tables(path, open_source(data).read_as(reading), split)
    answered = submissions.read_answers(path, gold)
    return {k: v for rows, answers in answered for k, v in rows.judge(answers).items()}
