"""`predict --keep` gives back the cells that it was given."""

import datetime
import io
import json
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from humor_jax.data.columns import COLUMNS
from humor_jax.data.formats import parse_table
from humor_jax.data.kept import columns_of
from humor_jax.data.rows import parse_rows
from humor_jax.data.submissions import is_submission, to_bytes

RECORD = {
    "text": '  Two\r\nlines, "quoted" ',
    "vector": [i / 4 + 0.125 for i in range(1536)],
    "about": {"n": 2**60 + 1, "tags": ["a", None], "ok": True},
    "count": 2**60 + 1,
    "share": 0.123456789012,
    "flag": False,
    "nothing": None,
    "code": "007",
}


def parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def parsed(content):
    return parse_rows(parse_table(content, "in", COLUMNS), False, skipped={})


def kept(content, name):
    rows = parsed(content)
    return to_bytes(name, [(rows, columns_of(rows) | {"pred": np.ones(len(rows))})])


INPUTS = {"json": json.dumps(RECORD).encode(), "parquet": parquet(pa.Table.from_pylist([RECORD]))}


@pytest.mark.parametrize("given", INPUTS)
def test_typed_formats_keep_values_and_types(given, tmp_path):
    expected = {"id": "1", **RECORD, "pred": 1.0}
    assert json.loads(kept(INPUTS[given], "a.jsonl")) == expected
    assert json.loads(kept(INPUTS[given], "a.json")) == [expected]
    assert pq.read_table(io.BytesIO(kept(INPUTS[given], "a.parquet"))).to_pylist() == [expected]
    for name in "a.jsonl", "a.parquet":
        (tmp_path / name).write_bytes(kept(INPUTS[given], name))
        assert is_submission(tmp_path / name, [parsed(INPUTS[given])], keep=True)


@pytest.mark.parametrize("given", INPUTS)
@pytest.mark.parametrize(("name", "read"), [("a.csv", pd.read_csv), ("a.xlsx", pd.read_excel)])
def test_flat_formats_hold_lists_and_objects_as_json(given, name, read):
    row = read(io.BytesIO(kept(INPUTS[given], name)), dtype=str).iloc[0]
    assert (row.text.splitlines(), row.code) == (RECORD["text"].splitlines(), "007")
    for column in "vector", "about", "count", "share":
        assert json.loads(row[column]) == RECORD[column]


def test_json_numbers_keep_their_digits_and_mixed_columns_their_text():
    content = b'{"text": "a", "n": 1.10, "m": 1}\n{"text": "b", "n": 1e400, "m": "x"}'
    lines = [
        json.loads(line, parse_float=Decimal) for line in kept(content, "a.jsonl").splitlines()
    ]
    assert [str(line["n"]) for line in lines] == ["1.10", "1E+400"]
    assert pq.read_table(io.BytesIO(kept(content, "a.parquet")))["m"].to_pylist() == ["1", "x"]


def test_parquet_keeps_its_schema_when_a_row_is_skipped():
    table = pa.table(
        {
            "text": ["a", "", "c"],
            "small": pa.array([1, 2, None], pa.int8()),
            "when": pa.array([1, 2, 3], pa.timestamp("ns", "UTC")),
            "raw": [b"\xff", b"", b"\x00"],
        }
    )
    written = pq.read_table(io.BytesIO(kept(parquet(table), "a.parquet")))
    assert written.drop_columns(["id", "pred"]).equals(table.take([0, 2]))


def test_a_workbook_keeps_its_numbers_and_dates():
    cells = ["a", 1.5, datetime.datetime(2020, 1, 2), True, "007"]
    pd.DataFrame([cells], columns=["text", *"abcd"]).to_excel(file := io.BytesIO(), index=False)
    sheet = openpyxl.load_workbook(io.BytesIO(kept(file.getvalue(), "a.xlsx"))).active
    assert [cell.value for cell in sheet[2]] == ["1", *cells, 1]


def test_parquet_columns_whose_names_differ_in_spaces_stay_apart():
    content = parquet(pa.table({"text": ["a"], "note": [1], "note ": [2]}))
    assert kept(content, "a.csv") == b"id,text,note,note (input),pred\n1,a,1,2,1.000000\n"


def test_csv_cells_come_back_as_they_were():
    content = b'text,note,Note!\n"a\r\nb",  spaced ,"c\rd"\n'
    assert (
        kept(content, "a.csv") == b'id,text,note,Note!,pred\n1,"a\r\nb",  spaced ,"c\rd",1.000000\n'
    )
