"""Prediction files: `id,pred`, alone or in the competition's zip."""

import csv
import io
import math
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from humor_jax.data.checks import Checks
from humor_jax.data.formats import parse_table, read_table
from humor_jax.data.rows import Rows
from humor_jax.data.sources import read_member
from humor_jax.data.tables import Table
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike

_COLUMNS = ("id", "pred")
_MEMBER = re.compile(r"(.*/)?task-([12])-output\.csv")


def file_name(subtask: int) -> str:
    return f"task-{subtask}-output.csv"


def to_csv(rows: Rows, answers: NDArray) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    form = "{:.6f}" if rows.subtask == 1 else "{:d}"
    writer.writerows(zip(rows.ids, map(form.format, answers), strict=True))
    return text.getvalue()


def to_workbook(rows: Rows, answers: NDArray) -> bytes:
    """For spreadsheets, which would run an id like `=1+1` or drop its zeros if it were CSV."""
    import openpyxl

    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.append(_COLUMNS)
    for number, (row_id, answer) in enumerate(zip(rows.ids, answers.tolist(), strict=True), 2):
        book.active.append([row_id, round(answer, 6)])
        book.active.cell(number, 1).data_type = "s"
    book.save(content)
    return content.getvalue()


def to_zip(files: Mapping[int, str]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for subtask, text in files.items():
            archive.writestr(file_name(subtask), text)
    return content.getvalue()


def is_submission(path: Path) -> bool:
    """Whether a file holds predictions and nothing else."""
    try:
        if path.suffix.lower() == ".zip":
            return all(map(_MEMBER.fullmatch, _members(path)))
        return tuple(read_table(path, _COLUMNS).columns) == _COLUMNS
    except HumorJaxError:
        return False


def read_answers(path: PathLike, candidates: Sequence[Rows]) -> list[tuple[Rows, NDArray]]:
    """Match each prediction file at `path` to the gold rows that it answers, in their order."""
    if Path(path).suffix.lower() != ".zip":
        return [_match(read_table(path, _COLUMNS), candidates)]
    subtasks = {str(rows.subtask) for rows in candidates}
    members = [
        m for m in _members(path) if (found := _MEMBER.fullmatch(m)) and found[2] in subtasks
    ]
    if not members:
        wanted = " or ".join(file_name(rows.subtask) for rows in candidates)
        raise HumorJaxError(f"{path} holds no {wanted}.")
    tables = [parse_table(read_member(path, m), f"{path}:{m}", _COLUMNS) for m in members]
    return [_match(table, candidates) for table in tables]


def _members(path: PathLike) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (OSError, zipfile.BadZipFile) as error:
        raise HumorJaxError(f"Could not read {path}: {error}.") from None


def _match(table: Table, candidates: Sequence[Rows]) -> tuple[Rows, NDArray]:
    table.require(*_COLUMNS)
    with Checks(table) as checks:
        answers = dict(
            zip(checks.ids(), checks.numbers("pred", "a number", math.isfinite), strict=True)
        )
    rows = max(candidates, key=lambda rows: len(answers.keys() & rows.ids))
    missing = [row_id for row_id in rows.ids if row_id not in answers]
    extra = sorted(answers.keys() - set(rows.ids))
    for ids, fault in (missing, "lacks"), (extra, "has unknown"):
        if ids:
            raise HumorJaxError(
                f"{table.name} {fault} ids for {rows.name} ({len(ids)}): {', '.join(ids[:5])}."
            )
    if rows.subtask == 2:
        with Checks(table) as checks:
            checks.choices("pred")
    return rows, np.array([answers[row_id] for row_id in rows.ids])
