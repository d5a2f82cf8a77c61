"""Reading a file as earlier releases did, so that a stopped run resumes on the same rows."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from humor_jax.config.schema import DataConfig
from humor_jax.data.checks import MISSING, TRUTH
from humor_jax.data.columns import expected_columns, form_of
from humor_jax.data.numbers import parse_number
from humor_jax.data.rows import Rows
from humor_jax.data.sources import Reader, Tree
from humor_jax.data.split_names import (
    SPLIT_COLUMNS,
    SPLIT_OF,
    SPLITS,
    assign_parts,
    rank_file,
    split_named,
)
from humor_jax.data.tables import TITLE_ROWS, Table, find_header
from humor_jax.preprocessing import tidy

_TSV_CELL = r' *+(?:"(?:[^"\t]++|"")*+" *+|(?!")[^\t\n]*+)'
_WELL_QUOTED_TSV = re.compile(rf"{_TSV_CELL}(?:[\t\n]{_TSV_CELL})*+")


class Format3Reader(Reader):
    """Reads a file as format 3 did, by rewriting it before the current reader sees it."""

    def sheets(self, content: bytes, name: str, data: DataConfig) -> dict[str, Table]:
        from humor_jax.data.formats import parse_sheets  # Late, because it imports pandas.

        return parse_sheets(content, name, expected_columns(data), data, _parse_delimited)

    def divide(self, sheets: Mapping[str, Table], own: str) -> list[tuple[str, Table]]:
        parts = [part for title, sheet in sheets.items() for part in _by_column(title, sheet)]
        return assign_parts(parts, own, _split_in)

    def rows(self, table: Table, data: DataConfig) -> Rows:
        """Parse the rows as format 3 did.

        It read no prompts, never averaged rows that had no ids, and took only 0 and 1 for labels.
        """
        frame, headers = table.frame.copy(), dict(table.headers)
        if not table.has("id"):
            frame["id"], headers["id"] = [str(n) for n in range(1, len(frame) + 1)], "id"
        sides, settings = form_of(table, data).sides, dict[str, object](prompts=False)
        for key in (table.key_of(s.grade) for s in sides if s.grade and table.has(s.grade)):
            frame[key] = frame[key].map(_plain_grade).astype(object)
            if len(sides) == 1 and not (data.target or set(frame[key]) <= {"0.0", "1.0", ""}):
                settings["target"] = "rating"
        return super().rows(Table(table.name, frame, headers), data.model_copy(update=settings))


class Format2Reader(Format3Reader):
    """Reads a file as formats 1 and 2 did, which never split it by sheet titles or by a column."""

    def divide(self, sheets: Mapping[str, Table], own: str) -> list[tuple[str, Table]]:
        return [(own, sheet) for sheet in sheets.values()]


class OfficialNames(Tree):
    """A folder as format 1 saw it, which knew only the task's own names for files."""

    def members(self) -> list[str]:
        ranks = ((m, rank_file(m, n, s)) for m in super().members() for n in (1, 2) for s in SPLITS)
        return list({member for member, rank in ranks if rank and not rank[1]})


def _plain_grade(cell: object) -> object:
    """Rewrite a grade as the plain number that format 3 took it for.

    A comma always marked decimals, and true and false could stand among ratings.
    """
    if not isinstance(cell, str):
        return cell
    if (word := tidy(cell).lower()) in MISSING:
        return ""
    grade = TRUTH.get(word, parse_number(cell))
    return cell if grade is None else repr(grade)


def _parse_delimited(text: str, name: str, expected: Collection[str], data: DataConfig) -> Table:
    """Parse a CSV or a TSV as format 3 did.

    If any cell of a TSV was badly quoted, then the quotes of all its cells were kept as text.
    """
    from humor_jax.data.delimited import parse_delimited

    lines = re.split(r"\r\n?|\n", text)
    header = find_header((line.split("\t") for line in lines[:TITLE_ROWS]), expected)
    if header and header.cells[1:]:
        body = "\n".join(lines[header.row - 1 :])
        if not _WELL_QUOTED_TSV.fullmatch(body):
            cell = r'(?<![^\t\n]) *+("[^\t\n]*)'
            body = re.sub(cell, lambda found: '"' + found[1].replace('"', '""') + '"', body)
            text = "\n" * (header.row - 1) + body
    return parse_delimited(text, name, expected, data)


def _by_column(title: str, sheet: Table) -> list[tuple[str, Table]]:
    """Divide a sheet by its column of splits, as format 3 did.

    Such a column had 2 to 20 distinct values, of which at least one mentioned a split.
    """
    for column in filter(sheet.has, SPLIT_COLUMNS):
        labels = sheet.cells(column).map(str)
        distinct = labels.unique()
        if 1 < len(distinct) <= 20 and any(map(_split_in, distinct)):
            return [(own, replace(sheet, frame=sheet.frame[labels == own])) for own in distinct]
    return [(title, sheet)]


def _split_in(label: str) -> str | None:
    """Return the split that format 3 found in a label, if any.

    A split's name counted even as one word among others, as in "software development".
    """
    found = {SPLIT_OF.get(word) for word in re.findall("[a-z]+", label.lower())} - {None}
    return split_named(label) or (found.pop() if len(found) == 1 else None)
