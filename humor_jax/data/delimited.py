"""Reading CSV and TSV text as a table.

The header alone decides the separator, and each row's quotes are read without regard to other rows.
pandas and `csv` cannot do this: they drop misplaced quotes silently, or let one open quote swallow
the rows after it, and jokes and headlines are full of quotes.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import islice

import pandas as pd

from humor_jax.config.schema import DataConfig
from humor_jax.data.columns import whole_text_columns
from humor_jax.data.header_row import header_names, names_its_columns, no_header
from humor_jax.data.limits import check_shape
from humor_jax.data.numbers import parse_number
from humor_jax.data.tables import TITLE_ROWS, BadCell, Header, Table, make_table
from humor_jax.errors import HumorJaxError
from humor_jax.preprocessing import column_key

_SEPARATORS = ",\t;|"
_LINE = re.compile(r"([^\r\n]*+)(?:\r\n?|\n|\Z)")
_MISQUOTED = "a cell's quotes do not pair up"
_TOO_MANY_CELLS = "it has more cells than the header; quote cells with separators"


def parse_delimited(
    text: str, name: str, expected: Collection[str], data: DataConfig | None
) -> Table:
    top = list(islice(_LINE.finditer(text), TITLE_ROWS))
    header: Sequence[str] | None
    if data and data.header and (separator := _separator_without_header(top, data)):
        header, start = data.header, 0
    elif found := _find_header(top, header_names(expected, data)):
        row, separator = found
        header, start = _split(text, top[row - 1].start(), separator)
        if header is None:
            raise HumorJaxError(f"{name}, row {row}: {_MISQUOTED}.")
    else:
        raise no_header(name, expected, data)

    width = len(header)
    check_shape(name, _count_lines(text, start, len(text)), width)
    ends_in_text = data is not None and column_key(header[-1]) in whole_text_columns(data)
    rows = {
        number: _fitted(cells, width, joins_extra=separator == "\t" and ends_in_text)
        for number, cells in _records(text, start, separator if width > 1 else "", width)
    }
    frame = pd.DataFrame(list(rows.values()), list(rows), range(width), dtype=object)
    return make_table(name, header, frame)


def _find_header(top: Sequence[re.Match[str]], known: Collection[str]) -> tuple[int, str] | None:
    """The number of the first line that names a known column, and the separator that it uses."""
    for number, line in enumerate(top, 1):
        readings = {own: Header(number, _cells_of(line[1], own)) for own in _SEPARATORS}
        fit = {own: (len(row.named(known)), len(row.cells)) for own, row in readings.items()}
        separator = max(fit, key=fit.__getitem__)
        if fit[separator][0]:
            return number, separator
    return None


def _separator_without_header(top: Sequence[re.Match[str]], data: DataConfig) -> str | None:
    """The separator of a file that `data.header` describes, or None if it has a header after all.

    It is a tab if most of the first lines have one. Otherwise it is whichever separator cuts the
    most of them into as many cells as `data.header` has names.
    """
    lines = [line[1] for line in top if line[1].strip()] or [""]

    def fit(separator: str) -> tuple[int, int]:
        widths = [len(_cells_of(line, separator)) for line in lines]
        return widths.count(len(data.header or ())), len(widths) - widths.count(1)

    has_tabs = 2 * sum("\t" in line for line in lines) > len(lines)
    separator = "\t" if has_tabs else max(_SEPARATORS, key=fit)
    return None if names_its_columns(_cells_of(lines[0], separator), data) else separator


def _records(
    text: str, start: int, separator: str, width: int
) -> Iterator[tuple[int, list[str] | None]]:
    """Each record's line number and its cells, which are None if its quotes do not pair up."""
    number, end_of_text = 1 + _count_lines(text, 0, start), len(text.rstrip())
    while start < end_of_text:
        cells, end = _split(text, start, separator)
        if cells and separator == "\t" and _swallowed_cells(text[start:end], cells, width):
            cells, end = _split(text, start, separator, within_one_cell=True)
        yield number, cells
        number, start = number + _count_lines(text, start, end), end


def _split(
    text: str, start: int, separator: str, within_one_cell: bool = False
) -> tuple[list[str] | None, int]:
    """The cells of the record at `start`, and the place where the next record starts.

    Tab-separated and one-column files are often written without any quoting, so there a cell that
    is not properly quoted is taken literally. In other files it is a fault, and the cells are None.
    """
    line = _LINE.match(text, start)
    assert line
    if '"' not in line[1]:
        return line[1].split(separator) if separator else [line[1]], line.end()
    cells = []
    for cell in _cell_pattern(separator, within_one_cell).finditer(text, start):
        quoted, plain, after = cell.groups()
        if quoted is None and separator not in ("\t", "") and plain.lstrip(" ").startswith('"'):
            return None, line.end()
        cells.append(plain if quoted is None else quoted.replace('""', '"'))
        if not separator or after != separator:
            break
    return cells, cell.end()


@cache
def _cell_pattern(separator: str, within_one_cell: bool) -> re.Pattern[str]:
    """A pattern for one quoted or plain cell, and the separator or line end after it.

    With `within_one_cell`, a quoted cell may not contain a separator or a line break.
    """
    ends = re.escape(separator) + r"\r\n"
    inside = f'[^"{ends}]' if within_one_cell else '[^"]'
    return re.compile(rf'(?: *+"((?:{inside}++|"")*+)" *+|([^{ends}]*+))(\r\n|[{ends}]|\Z)')


def _swallowed_cells(record: str, cells: Sequence[str], width: int) -> bool:
    """Whether quotes that belong to two texts of an unquoted TSV were taken for a quoted cell.

    That is assumed if the quotes joined several cells or lines, although each of those lines is a
    whole row by itself: it has enough tabs, and its first cell is of the same kind as the others'.
    """
    if '"' not in record:
        return False
    lines = [line for line in _LINE.findall(record) if line.strip()]
    joined_something = len(lines) > 1 or len(cells) < width
    firsts = (line.partition("\t")[0].strip() for line in lines)
    kinds = {(not first, parse_number(first) is None) for first in firsts}
    are_rows = len(kinds) == 1 and all(line.count("\t") >= width - 1 for line in lines)
    return joined_something and are_rows


def _fitted(cells: list[str] | None, width: int, joins_extra: bool) -> Sequence[str | BadCell]:
    """Pad a record to `width` cells. Extra cells are a fault, unless `joins_extra` is set."""
    if cells is None:
        return [BadCell(_MISQUOTED)] * width
    if not "".join(cells[width:]).strip():
        return cells[:width] + [""] * (width - len(cells))
    if joins_extra:
        return [*cells[: width - 1], "\t".join(cells[width - 1 :])]
    return [BadCell(_TOO_MANY_CELLS)] * width


def _cells_of(line: str, separator: str) -> list[str]:
    """The cells of one line by itself, so that a stray quote in a title cannot hide the header."""
    return _split(line, 0, separator)[0] or line.split(separator)


def _count_lines(text: str, start: int, end: int) -> int:
    newlines, returns = text.count("\n", start, end), text.count("\r", start, end)
    return newlines + returns - (returns and text.count("\r\n", start, end))
