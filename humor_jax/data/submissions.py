"""Writing and reading files of predictions, which have the columns `id` and `pred`.

A file's name decides its format, which may also be the competition's zip.
"""

import csv
import gzip
import io
import mimetypes
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from humor_jax.data import kept
from humor_jax.data.checks import Checks
from humor_jax.data.formats import parse_table, read_bytes, read_table
from humor_jax.data.limits import SHEET_ROWS, gunzip, refusing, unzip, zip_members
from humor_jax.data.rows import Rows
from humor_jax.data.sources import Source
from humor_jax.data.splits import evaluation_rows, lone_file
from humor_jax.data.tables import Table
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike

Columns = Mapping[str, Any]  # Any kept columns of the input, `pred`, and perhaps `low` and `high`.

_COLUMNS = ("id", "pred")
_OURS = ("pred", "low", "high")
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
_LARGEST = 1e6  # No grade is larger, and every metric of predictions up to this is finite.


def file_name(subtask: int) -> str:
    return f"task-{subtask}-output.csv"


def check_output(name: str, tables: Sequence[Rows], keep: bool = False) -> None:
    """Refuse, before any scoring, what `to_bytes` could not write under this name.

    `keep` says whether the input's own columns will be written too.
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
    columns = {"id": np.array(rows.ids, object)} | (kept.columns_of(rows) if keep else {})
    for header, cells in columns.items():
        texts = map(kept.as_text, kept.values_of(cells))
        for place, cell in zip(places, [header, *texts], strict=True):
            if _NOT_FOR_A_CELL.search(cell):
                raise HumorJaxError(
                    f"{place}: an .xlsx cell cannot hold the {header} {cell[:40]!r}. "
                    "Write .csv or .parquet."
                )


def to_bytes(name: str, answered: Sequence[tuple[Rows, Columns]]) -> bytes:
    """The content of the file `name`. If its suffix names no format, the content is CSV."""
    (suffix, packed), content = _format(name), io.BytesIO()
    columns = _with_ids(*answered[0])
    with refusing(f"Could not write {name or 'the predictions'}"):
        if suffix == ".zip":
            with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
                for rows, own in answered:
                    archive.writestr(file_name(rows.subtask), to_csv(rows, own))
        elif suffix == ".xlsx":
            _write_workbook(columns, content)
        elif suffix in (".parquet", ".pq"):
            _write_parquet(columns, content)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            values = zip(*map(kept.values_of, columns.values()), strict=True)
            lines = [kept.as_json(dict(zip(columns, row, strict=True))) for row in values]
            text = f"[{','.join(lines)}]" if suffix == ".json" else "\n".join(lines) + "\n"
            content.write(text.encode(errors="backslashreplace"))
        else:
            content.write(
                to_csv(*answered[0], "\t" if suffix in (".tsv", ".tab") else ",").encode()
            )
    return gzip.compress(content.getvalue(), mtime=0) if packed else content.getvalue()


def to_csv(rows: Rows, columns: Columns, sep: str = ",") -> str:
    cells = {
        name: cells if name in _OURS else list(map(kept.as_text, kept.values_of(cells)))
        for name, cells in _with_ids(rows, columns).items()
    }
    return "".join(_csv_line(row, sep) for row in (cells, *zip(*cells.values(), strict=True)))


def _csv_line(cells: Iterable[Any], sep: str) -> str:
    # Python 3.11.7 quotes a cell with a lone \r only if the line ending has one.
    shown = (f"{cell:.6f}" if isinstance(cell, float | np.floating) else cell for cell in cells)
    csv.writer(line := io.StringIO(), delimiter=sep).writerow(shown)
    return line.getvalue().removesuffix("\r\n") + "\n"


def _with_ids(rows: Rows, columns: Columns) -> dict[str, Any]:
    """Every column to write. Predictions are rounded to six decimals."""
    ours = {name: cells for name, cells in columns.items() if name in _OURS}
    rounded = {name: [round(x, 6) for x in cells.tolist()] for name, cells in ours.items()}
    return {"id": rows.ids, **columns, **rounded}


def _write_workbook(columns: Columns, file: io.BytesIO) -> None:
    from openpyxl import Workbook

    book = Workbook()
    sheet = book.worksheets[0]
    sheet.append(list(columns))
    for row in zip(*map(kept.values_of, columns.values()), strict=True):
        sheet.append(list(map(kept.as_sheet_value, row)))
    for cell in (cell for row in sheet.iter_rows() for cell in row):
        if isinstance(cell.value, str):
            cell.data_type = "s"  # Otherwise a spreadsheet would run a text such as `=1+1`.
    book.save(file)


def _write_parquet(columns: Columns, file: io.BytesIO) -> None:
    import pyarrow
    import pyarrow.parquet

    arrays = {name: kept.as_arrow(cells) for name, cells in columns.items()}
    pyarrow.parquet.write_table(pyarrow.table(arrays), file)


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
    copied = kept.columns_of(tables[0]) if keep else {}
    return all(
        header in copied and _texts(cells) == _texts(copied[header])
        for header, cells in kept.named_columns(old)
        if header.lower() not in ("id", *_OURS)
    )


def _texts(cells: Any) -> list[str]:
    return [kept.as_text(value).strip() for value in kept.values_of(cells)]


def _is_one_plain_sheet(content: bytes) -> bool:
    """Whether a workbook is one sheet, with no chart, picture, comment or cell beside its table."""
    from openpyxl import load_workbook

    with refusing("Not a workbook"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        book = load_workbook(io.BytesIO(content), read_only=True)
        if len(book.sheetnames) > 1 or any("drawing" in n.lower() for n in archive.namelist()):
            return False
        header, *rows = book.worksheets[0].iter_rows(values_only=True)
        width = sum(cell is not None for cell in header)
        return all(cell is None for row in rows for cell in row[width:])


def answered_tables(path: PathLike, source: Source, split: str) -> list[Rows]:
    """The graded rows to compare a file of predictions with.

    If the source has no dev or test split and the predictions cover all of its rows, those are
    returned. Otherwise the result is the rows of `split`.
    """
    with suppress(HumorJaxError):
        if (whole := lone_file(source)) and read_answers(path, whole):
            return whole
    return evaluation_rows(source, split)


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
        answers = dict(zip(checks.ids("id", predictions), predictions, strict=True))
    rows = max(candidates, key=lambda rows: len(answers.keys() & rows.ids))
    missing = [row_id for row_id in rows.ids if row_id not in answers]
    extra = sorted(answers.keys() - set(rows.ids).union(*rows.left_out.values()))
    for ids, fault in (missing, "lacks"), (extra, "has unknown"):
        if ids:
            raise HumorJaxError(
                f"{table.name} {fault} ids for {rows.name} ({len(ids)}): {', '.join(ids[:5])}."
            )
    if rows.subtask == 2:
        with Checks(table) as checks:
            checks.choices("pred")
    return rows, np.array([answers[row_id] for row_id in rows.ids])
