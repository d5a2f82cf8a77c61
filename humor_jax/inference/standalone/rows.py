"""Finding the model's columns in a record, and parsing their cells into edits and features."""

import hashlib
import re
import sqlite3
from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from humor_jax.inference.standalone.records import Expected, Record, is_number
from humor_jax.preprocessing import (
    Edit,
    column_key,
    find_edit,
    parse_cells,
    read_edit,
    read_either,
)

_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_LARGEST_FEATURE = 3.4e38  # The graph takes float32.
_NOT_IN_AN_ID = re.compile("[\0-\x1f\ud800-\udfff]")

_EditParser = Callable[[str, str], Edit]


class Row(NamedTuple):
    """A parsed row. It has one edit or, if it is a pair, two."""

    id: str
    edits: list[Edit]
    features: list[list[float]]  # The numeric features of each edit.


class _Columns(NamedTuple):
    """The model's names for the columns that are read. A pair has two sides, other rows one."""

    id: str | None
    texts: list[list[str]]  # For each side of the row: its text, or its headline and its edit.
    features: list[list[str]]  # For each side of the row: its numeric columns.
    parse_edit: _EditParser | None  # This is None for whole texts.


class RowParser:
    """Parses the records of one file, in order. `settings` is the content of scoring.json."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings, self._named = settings, settings["columns"]
        self._first_columns: _Columns | None = None
        # A temporary database, which stays on disk, so that memory does not grow with the file.
        self._ids = sqlite3.connect("")
        self._ids.execute("CREATE TABLE ids (id TEXT PRIMARY KEY, digest BLOB, line INTEGER)")

    def close(self) -> None:
        self._ids.close()

    @property
    def expected(self) -> Expected:
        edits = [name + side for name in ("original", "edit", "edited") for side in ("", "1", "2")]
        own = [self._name(usual) + side for usual in ("original", "edit") for side in ("1", "2")]
        named = [name for usual, name in self._named.items() if usual != "grade"]
        columns = ["id", "text", "chosen", "rejected", *edits, *own, *named]
        texts = map(self._name, ["text", "chosen", "rejected", "prompt"])
        return Expected(
            columns={*map(column_key, columns)} - {""},
            texts={*map(column_key, texts)},
            header=self._settings["header"],
            require_columns=lambda names: self._columns(Record(0, names, names)),
        )

    def parse(self, record: Record, number: int) -> Row:
        """Parse the file's row `number`, counted from 1. A ValueError says why it cannot be."""
        if record.fault:
            raise ValueError(record.fault)
        columns = self._columns(record)
        self._first_columns = self._first_columns or columns
        if columns != self._first_columns:  # In JSON lines, the keys can differ between rows.
            raise ValueError("it has other columns than the first row")
        self._check_grade(record)
        if parse := columns.parse_edit:
            edits = [parse(*(_text(_cell(record, name)) for name in own)) for own in columns.texts]
        else:
            edits = [self._whole_text(record, name) for (name,) in columns.texts]
        row_id = self._id(record, columns.id, edits) if columns.id else str(number)
        return Row(row_id, edits, [[_number(record, n) for n in own] for own in columns.features])

    def _name(self, usual: str) -> str:
        return self._named.get(usual, usual)

    def _columns(self, record: Record) -> _Columns:
        is_whole = self._settings["whole_texts"]
        texts, parse = (
            (self._text_columns(record), None) if is_whole else self._edit_columns(record)
        )
        sides = ["1", "2"] if len(texts) == 2 else [""]
        features = [
            [
                name + side if any(_has(record, name + either) for either in sides) else name
                for name in self._settings["features"]
            ]
            for side in sides
        ]
        for name in chain(*texts, *features):
            _cell(record, name)  # This refuses a missing column.
        id_column = self._name("id") if _has(record, self._name("id")) else None
        return _Columns(id_column, texts, features, parse)

    def _text_columns(self, record: Record) -> list[list[str]]:
        single, pair = [[self._name("text")]], [[self._name("chosen")], [self._name("rejected")]]
        prefers_pairs = self._settings["target"] == "preference" or "chosen" in self._named
        forms = [pair, single] if prefers_pairs else [single, pair]
        return next((form for form in forms if all(_has(record, n) for (n,) in form)), forms[0])

    def _edit_columns(self, record: Record) -> tuple[list[list[str]], _EditParser]:
        original, edit = self._name("original"), self._name("edit")
        is_pair = not _has(record, original) and _has(record, f"{original}1")
        sides = ["1", "2"] if is_pair else [""]
        if _has(record, f"edited{sides[0]}") and not _has(record, edit + sides[0]):
            return [[original + side, f"edited{side}"] for side in sides], find_edit
        parse = read_either if "edit" in self._named else read_edit
        return [[original + side, edit + side] for side in sides], parse

    def _whole_text(self, record: Record, name: str) -> Edit:
        cells, reads_prompts = [_cell(record, name)], self._settings["prompts"] is not False
        if reads_prompts and ("prompt" in self._named or _has(record, "prompt")):
            cells.append(_cell(record, self._name("prompt")))
        text = parse_cells(*(cell if isinstance(cell, list) else _text(cell) for cell in cells))
        return text if reads_prompts else text._replace(before="")

    def _id(self, record: Record, column: str, edits: list[Edit]) -> str:
        row_id = _text(_cell(record, column)).strip()
        if not row_id or _NOT_IN_AN_ID.search(row_id):
            raise ValueError(f"the id {row_id[:40]!r} is empty or holds a control character")
        digest = hashlib.blake2b(repr(edits).encode(), digest_size=8).digest()
        self._ids.execute(
            "INSERT OR IGNORE INTO ids VALUES (?, ?, ?)", (row_id, digest, record.line)
        )
        found = self._ids.execute("SELECT digest, line FROM ids WHERE id = ?", (row_id,))
        first_digest, line = found.fetchone()
        if first_digest != digest:
            raise ValueError(
                f"the id {row_id[:40]} is also on line {line}, with other cells; "
                "give each row its own id, or remove the id column"
            )
        return row_id

    def _check_grade(self, record: Record) -> None:
        """In a file without a header, refuse a row whose grade is not a number.

        Such a file is probably a plain list of texts that was split at its commas. The words in
        the grade's column would otherwise be dropped from the text without notice.
        """
        grade, header = self._named.get("grade"), self._settings["header"]
        if list(record.names) != header or self._settings["positive"] or not grade:
            return
        if _has(record, grade) and _text(_cell(record, grade)).strip():
            _number(record, grade)


@lru_cache(1024)
def _places(names: tuple[str, ...], wanted: str) -> list[int]:
    """The indices of the columns that are named `wanted`, ignoring case and punctuation."""
    key = column_key(wanted) or wanted
    return [i for i, name in enumerate(names) if (column_key(name) or name.strip()) == key]


def _has(record: Record, name: str) -> bool:
    return bool(_places(record.names, name))


def _cell(record: Record, name: str) -> Any:
    places = _places(record.names, name)
    if len(places) != 1:
        problem = f"it has the column {name} twice" if places else f"there is no column {name}"
        raise ValueError(f"{problem}. Its columns are: {', '.join(record.names)[:400]}")
    return record.cells[places[0]]


def _text(cell: Any) -> str:
    """A cell as text. Only JSON has cells of other types."""
    if isinstance(cell, list | dict):
        raise ValueError(f"a cell holds a {type(cell).__name__} where text was expected")
    return "" if cell is None else str(cell).lower() if isinstance(cell, bool) else str(cell)


def _number(record: Record, name: str) -> float:
    cell = _text(_cell(record, name))
    if cell.strip().lower() in _TRUTH:
        return _TRUTH[cell.strip().lower()]
    if not is_number(cell) or abs(float(cell)) > _LARGEST_FEATURE:
        raise ValueError(f"{name} is {cell[:40]!r}, not a number such as 1.5, or true or false")
    return float(cell)
