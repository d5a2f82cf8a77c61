"""Reading UTF-8 CSV, TSV or JSON lines one record at a time, and refusing everything else.

`humor-jax predict` also reads workbooks, other encodings and loosely quoted text, for which it
needs the whole file. This reader accepts only files that can be parsed in just one way.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain, dropwhile, islice
from typing import IO, Any, NamedTuple

from humor_jax.preprocessing import column_key

HOW_TO_CONVERT = (
    'Save it as "CSV UTF-8" with the names of its columns on the first line, as pandas does with '
    "to_csv(index=False). `humor-jax predict` reads more kinds of file"
)
_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"  # For a file of one column, where a comma is part of the text.
_LONGEST_RECORD = 1 << 22  # In characters. This bounds the memory that an open quote can take.
_LINES_TO_INSPECT = 50  # The separator of a file without a header must fit this many lines.
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")


class Record(NamedTuple):
    """One row of the file. If it cannot be read, `fault` says why and it has no cells."""

    line: int
    names: tuple[str, ...] = ()
    cells: Sequence[Any] = ()
    fault: str | None = None


class Expected(NamedTuple):
    """What the model expects of a file. A column's key is its name after `column_key`."""

    columns: Collection[str]  # The keys of the columns that show a line to be the header.
    texts: Collection[str]  # The keys of the columns of whole texts.
    header: Sequence[str] | None  # The names of the columns in a file that has no header.
    require_columns: Callable[[tuple[str, ...]], object]  # Raises if a needed column is missing.


def read_records(stream: IO[bytes], expected: Expected) -> Iterator[Record]:
    """Give the stream's records. A ValueError means that the rest of it cannot be read."""
    lines = dropwhile(lambda numbered: not numbered[1].strip(), _numbered_lines(stream))
    number, first = next(lines, (0, ""))
    if first.lstrip().startswith("{"):
        yield from _json_records(chain([(number, first)], lines))
    elif first.lstrip().startswith(("[", "```")):
        raise ValueError(f"it is not CSV, TSV or JSON lines. {HOW_TO_CONVERT}")
    elif first:
        yield from _table_records(number, first, (line for _, line in lines), expected)


def _numbered_lines(stream: IO[bytes]) -> Iterator[tuple[int, str]]:
    text = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
    for number, line in enumerate(iter(lambda: text.readline(_LONGEST_RECORD), ""), 1):
        if _NOT_UTF8.search(line):
            raise ValueError(f"line {number} is not UTF-8 text. {HOW_TO_CONVERT}")
        if len(line) == _LONGEST_RECORD:
            raise ValueError(f"line {number} has over {_LONGEST_RECORD:,} characters")
        yield number, line


def _json_records(lines: Iterable[tuple[int, str]]) -> Iterator[Record]:
    for number, line in lines:
        if line.strip():
            try:  # As a float, the id 1.10 would be printed as 1.1.
                record = json.loads(line, parse_float=Decimal, parse_constant=lambda _: None)
            except (ValueError, ArithmeticError, RecursionError):
                record = None
            if isinstance(record, dict):
                yield Record(number, tuple(record), list(record.values()))
            else:
                yield Record(number, fault="it is not one whole JSON object on a line of its own")


def _table_records(
    number: int, first: str, rest: Iterator[str], expected: Expected
) -> Iterator[Record]:
    """Read CSV or TSV whose first line that is not blank is `first`, at line `number`."""

    def fit(separator: str) -> tuple[int, int]:
        cells = _cells_of(first, separator)
        return len(set(map(column_key, cells)).intersection(expected.columns)), len(cells)

    separator = "\t" if expected.header and "\t" in first else max(_SEPARATORS, key=fit)
    if fit(separator)[0]:
        names, number = tuple(_cells_of(first, separator)), number + 1
        if expected.header and _could_be_a_row(first, separator, len(expected.header)):
            raise ValueError(f"its first line could be a header or a row. {HOW_TO_CONVERT}")
    elif expected.header:
        top = [first, *islice(rest, _LINES_TO_INSPECT - 1)]
        names, rest = tuple(expected.header), chain(top, rest)
        separator = _separator_without_header(top, names)
    else:
        raise ValueError(f"its first line names none of the model's columns. {HOW_TO_CONVERT}")

    expected.require_columns(names)
    width = len(names)
    joins_extra = separator == "\t" and column_key(names[-1]) in expected.texts
    blank_lines = range(0)
    for line, cells in _split(rest, separator if width > 1 else _NO_SEPARATOR, number):
        if cells is None:
            yield Record(line, fault=f"a cell's quotes do not pair up. {HOW_TO_CONVERT}")
        elif not (cells if width == 1 else "".join(cells).strip()):
            blank_lines = range(blank_lines.start or line, line + 1)
        else:
            # In a file of one column, a blank line is an empty text unless it is at the end.
            yield from (Record(blank, names, [""]) for blank in blank_lines if width == 1)
            blank_lines = range(0)
            if not "".join(cells[width:]).strip():
                yield Record(line, names, cells[:width] + [""] * (width - len(cells)))
            elif joins_extra:
                yield Record(line, names, [*cells[: width - 1], " ".join(cells[width - 1 :])])
            else:
                fault = "it has more cells than the header; quote cells with separators"
                yield Record(line, fault=fault)


def _could_be_a_row(line: str, separator: str, width: int) -> bool:
    """Whether a line that names a column when cut at `separator` is also a row of `width` cells."""
    cells = _cells_of(line, separator)
    other_widths = {len(_cells_of(line, other)) for other in _SEPARATORS if other != separator}
    return any(map(is_number, cells)) or (len(cells) > 1 and width in other_widths)


def _separator_without_header(top: Sequence[str], names: Sequence[str]) -> str:
    lines = [line for line in top if line.strip()]
    with_tabs = sum("\t" in line for line in lines)
    if with_tabs == len(lines) or len(names) == 1:
        return "\t"
    for separator in "" if with_tabs else _SEPARATORS:
        if all(len(_cells_of(line, separator)) == len(names) for line in lines):
            return separator
    raise ValueError(
        f"it has no header, and its lines do not all have the columns {', '.join(names)}. "
        f"{HOW_TO_CONVERT}"
    )


def _split(lines: Iterable[str], separator: str, first: int) -> Iterator[tuple[int, Any]]:
    """Give each record's line number and its cells, which are None if its quotes are wrong.

    If a record with wrong quotes spans several lines, the whole file is refused, since it is then
    not known where the next record starts. `first` is the number of the first of `lines`.
    """
    csv.field_size_limit(_LONGEST_RECORD)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        start = reader.line_num
        try:
            cells: list[str] | None = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = None
        # TSV is often written without quoting. A quote that opens one text and a quote that ends
        # another can then look like one quoted cell, which gives itself away by holding a tab.
        if separator == "\t" and cells and any("\t" in cell for cell in cells):
            cells = None
        if cells is None and reader.line_num > start + 1:
            raise ValueError(f"a quote on line {first + start} is not closed. {HOW_TO_CONVERT}")
        yield first + start, cells


def _cells_of(line: str, separator: str) -> list[str]:
    """The cells of one line by itself, or none if its quotes are wrong."""
    return next(_split([line], separator, 1))[1] or []


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", cell.strip()))
