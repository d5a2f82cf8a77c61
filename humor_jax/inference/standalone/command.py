"""The command line of score.py, which grades a file in chunks and prints each as it is done."""

import argparse
import csv
import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import IO

from humor_jax.inference.standalone.model import Model
from humor_jax.inference.standalone.records import read_records
from humor_jax.inference.standalone.rows import Row, RowParser

_ROWS_AT_ONCE = 512
_DESCRIPTION = """\
Grade a file with the ONNX model in this folder, and print id,pred for each row.

The file is UTF-8 CSV, TSV or JSON lines. For a model of edited headlines it has the columns
original ("Senate passes <budget/> bill") and edit ("nap"). For a model of whole texts it has text,
and perhaps prompt. Without a column id, the rows are numbered from 1. A column that had another
name in training has that name here too.

A file of pairs has original1, edit1, original2 and edit2, or else chosen and rejected. pred is then
1 or 2, for the side with the higher grade. Two whole texts with equal grades give 0.

Rows are printed as they are graded. If the exit status is not 0, the output is incomplete.
"""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=_DESCRIPTION, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", metavar="FILE", help="the file to grade, or - for standard input")
    parser.add_argument(
        "--skip-bad-rows",
        action="store_true",
        help="grade the other rows, and list the bad ones on standard error",
    )
    options = parser.parse_args()
    name = "standard input" if options.file == "-" else options.file
    try:
        with sys.stdin.buffer if options.file == "-" else open(options.file, "rb") as stream:
            model = Model(Path(__file__).parent)
            _print_predictions(model, _good_rows(model, stream, name, options.skip_bad_rows))
    except (OSError, ValueError) as error:
        sys.exit(f"Could not grade {name}: {error}.")


def _good_rows(model: Model, stream: IO[bytes], name: str, skip_bad_rows: bool) -> Iterator[Row]:
    """Yield the rows that the model can grade. A bad row raises, or is reported and skipped."""
    with closing(RowParser(model.settings)) as parser:
        for number, record in enumerate(read_records(stream, parser.expected), 1):
            try:
                row = parser.parse(record, number)
                for edit in row.edits:
                    model.check(edit)
            except ValueError as error:
                if not skip_bad_rows:
                    raise ValueError(f"line {record.line}: {error}") from None
                print(f"Skipped {name}, line {record.line}: {error}.", file=sys.stderr)
            else:
                yield row


def _print_predictions(model: Model, rows: Iterator[Row]) -> None:
    header = [("id", "pred")]
    while chunk := list(islice(rows, _ROWS_AT_ONCE)):
        ids = (row.id for row in chunk)
        _print_csv([*header, *zip(ids, _predictions(model, chunk), strict=True)])
        header = []
    if header:
        raise ValueError("it has no row that can be graded")


def _predictions(model: Model, rows: Sequence[Row]) -> list[str]:
    inputs = [
        (edit, tuple(features))
        for row in rows
        for edit, features in zip(row.edits, row.features, strict=True)
    ]
    # Each distinct edit is graded once, which also makes a pair of equal edits an exact tie.
    distinct = list(dict.fromkeys(inputs))
    graded = model.grades([edit for edit, _ in distinct], [features for _, features in distinct])
    grade_of = dict(zip(distinct, graded.tolist(), strict=True))
    grades = [grade_of[each] for each in inputs]
    if len(grades) == len(rows):
        return [f"{grade:.6f}" for grade in grades]
    tie = "0" if model.whole_texts else "1"  # The task's format for pairs of edits has no ties.
    pairs = zip(grades[::2], grades[1::2], strict=True)
    return ["1" if first > second else "2" if second > first else tie for first, second in pairs]


def _print_csv(rows: Iterable[Sequence[str]]) -> None:
    """Write UTF-8 with plain line ends, whatever the platform and its locale."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    sys.stdout.buffer.write(text.getvalue().encode())
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
