"""Prediction files: `id,pred`, in the format that their name says or the competition's zip."""

import gzip
import io
import mimetypes
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from humor_jax.data.checks import Checks
from humor_jax.data.formats import parse_table, read_bytes, read_table
from humor_jax.data.limits import SHEET_ROWS, gunzip, refusing, unzip, zip_members
from humor_jax.data.rows import Rows
from humor_jax.data.tables import Table
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike

Columns = Mapping[str, NDArray]  # Any kept from the input, `pred`, and perhaps `low` and `high`.

_COLUMNS = ("id", "pred")
_MEMBER = re.compile(r"(.*/)?task-([12])-output\.csv")
_TEXT = (".csv", ".txt", ".tsv", ".tab", ".jsonl", ".ndjson", ".json")
_BINARY = (".parquet", ".pq", ".xlsx", ".zip")
# Formats of tables and archives that Python's list of media types lacks.
_OTHER = re.compile(
    r"\.(xl\w+|f?ods|numbers|docx|feather|arrow|ipc|orc|avro|pkl|pickle|np[yz]|pth?|safetensors|mat"
    r"|h(df)?5?|db|sqlite3?|sql|duckdb|dta|sav|rds|rdata|ya?ml|toml|md|psv|bz2|xz|zstd?|lz4|7z|rar|t?gz)"
)
# Text that an .xlsx cell cannot hold: it is too long, or has a character that XML forbids.
_NOT_FOR_A_CELL = re.compile(r"(?s)^.{32768}|[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_LARGEST = 1e6  # No grade is near it, and any metric of smaller predictions is finite.


def file_name(subtask: int) -> str:
    return f"task-{subtask}-output.csv"


def check_output(name: str, tables: Sequence[Rows], keep: bool = False) -> None:
    """Refuse, before any scoring, what `to_bytes` could not write under this name.

    `keep` says that it will be given the input's own columns too.
    """
    suffix, packed = _format(name)
    claims_format = suffix in mimetypes.MimeTypes().types_map[True] or _OTHER.fullmatch(suffix)
    if (packed and suffix in _BINARY) or (claims_format and suffix not in _TEXT + _BINARY):
        raise HumorJaxError(
            f"Cannot write the format that {name} names. Use .csv, .tsv, .jsonl or .json "
            "(each also with .gz), .parquet, .xlsx or the competition's .zip."
        )
    if len(tables) > (len({rows.subtask for rows in tables}) if suffix == ".zip" else 1):
        raise HumorJaxError("Name one file; or, with -o NAME.zip, one file of each subtask.")
    if suffix == ".zip" and keep:
        raise HumorJaxError("The competition's zip has no place for the input's columns.")
    if suffix == ".xlsx":
        _check_fits_a_sheet(tables[0], keep)


def _check_fits_a_sheet(rows: Rows, keep: bool) -> None:
    if len(rows) >= SHEET_ROWS:
        raise HumorJaxError(f"A sheet holds {SHEET_ROWS:,} rows. Write .csv or .parquet.")
    places = [f"{rows.name}, header", *(f"{file}, row {row}" for file, row in rows.frame.index)]
    columns = {"id": np.array(rows.ids, object)} | (rows.as_read() if keep else {})
    for header, cells in columns.items():
        for place, cell in zip(places, [header, *cells], strict=True):
            if _NOT_FOR_A_CELL.search(cell):
                raise HumorJaxError(
                    f"{place}: an .xlsx cell cannot hold the {header} {cell[:40]!r}. "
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
            for cell in (cell for row in writer.book.active for cell in row):
                if isinstance(cell.value, str):
                    cell.data_type = "s"  # Or a spreadsheet would run text such as `=1+1`.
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
    cells = {
        name: values if values.dtype == object else [round(x, 6) for x in values.tolist()]
        for name, values in columns.items()
    }
    return pd.DataFrame({"id": rows.ids, **cells})


def _format(name: str) -> tuple[str, bool]:
    """A file name's suffix, and whether `.gz` follows it."""
    inner = name.lower().removesuffix(".gz")
    return Path(inner).suffix, inner != name.lower()


def is_submission(path: Path, tables: Sequence[Rows] = (), keep: bool = False) -> bool:
    """Whether replacing a file with predictions for `tables` loses only older predictions."""
    suffix, packed = _format(path.name)
    try:
        if suffix == ".zip":
            names = {file_name(rows.subtask) for rows in tables} or {file_name(1), file_name(2)}
            return set(zip_members(path)) <= names
        content = gunzip(read_bytes(path), path.name) if packed else read_bytes(path)
        if content.startswith(b"PK") and not _is_one_plain_sheet(content):
            return False
        old = parse_table(content, path.name, _COLUMNS)
        with Checks(old) as checks:
            for column in "pred", *filter(old.has, ("low", "high")):
                checks.numbers(column, "a number", lambda _: True)
    except HumorJaxError:
        return False
    # A title or a note above the header would put the first row further down.
    if not old.has("id") or (len(old.frame) and old.frame.index[0][1] > 2):
        return False
    kept = tables[0].as_read() if keep else {}
    return all(
        header in kept and _stripped(old.frame[key]) == _stripped(kept[header])
        for key, header in old.headers.items()
        if key not in (*_COLUMNS, "low", "high")
    )


def _stripped(cells: Iterable[object]) -> list[str]:
    return [str(cell).strip() for cell in cells]


def _is_one_plain_sheet(content: bytes) -> bool:
    """With no chart, picture or comment, and no cell to the right of its header."""
    from openpyxl import load_workbook

    with refusing("Not a workbook"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        book = load_workbook(io.BytesIO(content), read_only=True)
        if len(book.sheetnames) > 1 or any("drawing" in n.lower() for n in archive.namelist()):
            return False
        header, *rows = book.worksheets[0].iter_rows(values_only=True)
        width = sum(cell is not None for cell in header)
        return all(cell is None for row in rows for cell in row[width:])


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
        wanted = f"a number between -{_LARGEST:,.0f} and {_LARGEST:,.0f}"
        predictions = checks.numbers("pred", wanted, lambda value: abs(value) <= _LARGEST)
        answers = dict(zip(checks.ids(), predictions, strict=True))
    rows = max(candidates, key=lambda rows: len(answers.keys() & rows.ids))
    missing = [row_id for row_id in rows.ids if row_id not in answers]
    extra = sorted(answers.keys() - {*rows.ids, *rows.ungraded})
    for ids, fault in (missing, "lacks"), (extra, "has unknown"):
        if ids:
            raise HumorJaxError(
                f"{table.name} {fault} ids for {rows.name} ({len(ids)}): {', '.join(ids[:5])}."
            )
    if rows.subtask == 2:
        with Checks(table) as checks:
            checks.choices("pred")
    return rows, np.array([answers[row_id] for row_id in rows.ids])
