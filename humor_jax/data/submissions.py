"""Prediction files: `id,pred`, in the format that their name says or the competition's zip."""

import gzip
import io
import math
import mimetypes
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from humor_jax.data.checks import Checks
from humor_jax.data.formats import parse_table, read_table
from humor_jax.data.limits import SHEET_ROWS, unzip, zip_members
from humor_jax.data.rows import Rows
from humor_jax.data.tables import Table
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike

Columns = Mapping[str, NDArray]  # `pred`, and perhaps `low` and `high`.

_COLUMNS = ("id", "pred")
_MEMBER = re.compile(r"(.*/)?task-([12])-output\.csv")
_TEXT = (".csv", ".txt", ".tsv", ".tab", ".jsonl", ".ndjson", ".json")
_BINARY = (".parquet", ".pq", ".xlsx", ".zip")
# Formats of tables and archives that Python's list of media types lacks.
_OTHER = re.compile(
    r"\.(xl\w+|f?ods|numbers|docx|feather|arrow|ipc|orc|avro|pkl|pickle|np[yz]|pth?|safetensors|mat"
    r"|h(df)?5?|db|sqlite3?|sql|duckdb|dta|sav|rds|rdata|ya?ml|toml|md|psv|bz2|xz|zstd?|lz4|7z|rar|t?gz)"
)
_CELL_LENGTH = 2**15


def file_name(subtask: int) -> str:
    return f"task-{subtask}-output.csv"


def check_output(name: str, tables: Sequence[Rows]) -> None:
    """Refuse, before any scoring, what `to_bytes` could not write under this name."""
    suffix, packed = _format(name)
    claims_format = suffix in mimetypes.MimeTypes().types_map[True] or _OTHER.fullmatch(suffix)
    if (packed and suffix in _BINARY) or (claims_format and suffix not in _TEXT + _BINARY):
        raise HumorJaxError(
            f"Cannot write the format that {name} names. Use .csv, .tsv, .jsonl or .json "
            "(each also with .gz), .parquet, .xlsx or the competition's .zip."
        )
    if len(tables) > (len({rows.subtask for rows in tables}) if suffix == ".zip" else 1):
        raise HumorJaxError("Name one file; or, with -o NAME.zip, one file of each subtask.")
    if suffix == ".xlsx":
        if len(tables[0]) >= SHEET_ROWS:
            raise HumorJaxError(f"A sheet holds {SHEET_ROWS:,} rows. Write .csv or .parquet.")
        for (file, row), row_id in tables[0].frame["_id"].items():
            if len(row_id) >= _CELL_LENGTH or "\ufffe" in row_id or "\uffff" in row_id:
                raise HumorJaxError(
                    f"{file}, row {row}: an .xlsx cell cannot hold the id {row_id[:40]!r}. "
                    "Write .csv or .parquet."
                )


def to_bytes(name: str, answered: Sequence[tuple[Rows, Columns]]) -> bytes:
    """The file's content. A name that claims no format gets CSV."""
    (suffix, packed), content = _format(name), io.BytesIO()
    frame = _frame(*answered[0])
    if suffix == ".zip":
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for rows, columns in answered:
                archive.writestr(file_name(rows.subtask), to_csv(rows, columns))
    elif suffix == ".xlsx":
        with pd.ExcelWriter(content, engine="openpyxl") as writer:
            frame.to_excel(writer, index=False)
            for cell in writer.book.active["A"]:
                cell.data_type = "s"  # Or a spreadsheet would run an id like `=1+1`.
    elif suffix in (".parquet", ".pq"):
        frame.to_parquet(content, index=False)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        frame.to_json(content, orient="records", lines=suffix != ".json", force_ascii=False)
    else:
        content.write(to_csv(*answered[0], "\t" if suffix in (".tsv", ".tab") else ",").encode())
    return gzip.compress(content.getvalue(), mtime=0) if packed else content.getvalue()


def to_csv(rows: Rows, columns: Columns, sep: str = ",") -> str:
    frame = _frame(rows, columns)
    return frame.to_csv(index=False, sep=sep, float_format="%.6f", lineterminator="\n")


def _frame(rows: Rows, columns: Columns) -> pd.DataFrame:
    rounded = {name: [round(x, 6) for x in values.tolist()] for name, values in columns.items()}
    return pd.DataFrame({"id": rows.ids, **rounded})


def _format(name: str) -> tuple[str, bool]:
    """A file name's suffix, and whether `.gz` follows it."""
    inner = name.lower().removesuffix(".gz")
    return Path(inner).suffix, inner != name.lower()


def is_submission(path: Path) -> bool:
    """Whether a file holds predictions and nothing else."""
    try:
        if path.suffix.lower() == ".zip":
            return all(map(_MEMBER.fullmatch, zip_members(path)))
        return tuple(read_table(path, _COLUMNS).columns) in (_COLUMNS, (*_COLUMNS, "low", "high"))
    except HumorJaxError:
        return False


def read_answers(path: PathLike, candidates: Sequence[Rows]) -> list[tuple[Rows, NDArray]]:
    """Match each prediction file at `path` to the gold rows that it answers, in their order."""
    if Path(path).suffix.lower() != ".zip":
        return [_match(read_table(path, _COLUMNS), candidates)]
    subtasks = {str(rows.subtask) for rows in candidates}
    members = [
        m for m in zip_members(path) if (found := _MEMBER.fullmatch(m)) and found[2] in subtasks
    ]
    if not members:
        wanted = " or ".join(file_name(rows.subtask) for rows in candidates)
        raise HumorJaxError(f"{path} holds no {wanted}.")
    tables = [parse_table(unzip(path, m), f"{path}:{m}", _COLUMNS) for m in members]
    return [_match(table, candidates) for table in tables]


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
