"""The files that a user gives `suggest`: headlines, and lists of words."""

import csv
import os
import re
from collections.abc import Iterable
from pathlib import Path

from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike
from humor_jax.preprocessing import checked_text, column_key

# Of these columns, the first that a table has is read.
_HEADLINE_COLUMNS = "headline", "headlines", "original", "title", "text"
_WORD_COLUMNS = "word", "words"
_SHEETS = {".xlsx", ".xlsm", ".xls", ".parquet", ".json", ".jsonl"}
_DELIMITED = {".csv", ".tsv"}
_SEPARATOR = re.compile(r"[,;|](?! )|\t")  # A comma with a space after it belongs to a sentence.


def read_headlines(path: PathLike) -> list[str]:
    if headlines := _read_items(path, _HEADLINE_COLUMNS):
        return headlines
    raise HumorJaxError(f"{path} has no headlines.")


def read_words(given: PathLike | Iterable[str], name: str, may_be_empty: bool = False) -> list[str]:
    """Read words from a list, or from a file in which a line that starts with # is a comment.

    `name` is what errors call the list.
    """
    if isinstance(given, str | os.PathLike):
        name, lines = str(given), _read_items(given, _WORD_COLUMNS)
        given = [word for line in lines if line[0] != "#" for word in re.split("[,;\t]", line)]
    words = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(word, str) for word in words):
        raise HumorJaxError(f"{name} must be a file or a list of words.")
    try:
        words = list(filter(None, (checked_text(word, "edit") for word in words)))
    except ValueError as error:
        raise HumorJaxError(f"{name}: {error}.") from None
    if not (words or may_be_empty):
        raise HumorJaxError(f"{name} has no words.")
    return words


def _read_items(path: PathLike, columns: tuple[str, ...]) -> list[str]:
    """Read the lines of a text file, or the first of `columns` in a table. Skip blank items."""
    from humor_jax.data.formats import read_table, read_text  # It imports pandas.

    suffixes = {suffix.lower() for suffix in Path(path).suffixes}
    if not suffixes & _SHEETS:
        lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
        first = {column_key(cell) for line in lines[:1] for cell in _SEPARATOR.split(line)}
        if first.isdisjoint(columns):
            if not suffixes & _DELIMITED:
                return lines
            delimiter, ended = "\t" if ".tsv" in suffixes else ",", (f"{x}\n" for x in lines)
            try:
                rows = list(csv.reader(ended, delimiter=delimiter, strict=True))
            except csv.Error:
                raise HumorJaxError(
                    f"The quotes in {path} do not pair up. If each line is one item, rename the "
                    "file to .txt."
                ) from None
            if all(len(row) == 1 for row in rows):  # It is one column, saved without a header.
                return [cell for (cell,) in rows if cell]
        elif len(first) == 1 and not suffixes & _DELIMITED:
            return lines[1:]
    table = read_table(path, columns)
    column = next((name for name in columns if table.has(name)), columns[0])
    for (file, row), cell in table.cells(column).items():
        if isinstance(cell, ValueError):
            raise HumorJaxError(f"{file}, row {row}: {cell}.")
    return [cell.strip() for cell in table.cells(column) if cell.strip()]
