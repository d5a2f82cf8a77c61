import gzip
import io
import random
import subprocess
import sys
import zipfile
from contextlib import suppress

import pandas as pd
import pytest

from humor_jax import HumorJaxError
from humor_jax.data.columns import COLUMNS
from humor_jax.data.formats import parse_table
from humor_jax.data.rows import parse_rows
from humor_jax.data.sources import open_source

FRAME = pd.DataFrame(
    {"id": [1, 2], "original": 'A "café", <b/>', "edit": "c", "grades": "012", "meanGrade": 1.0}
)
SHEET = "xl/worksheets/sheet1.xml"
PIECES = [bytes([byte]) for byte in b'",\t\n\r\0[]{}<>\\-9\xff\xc3'] + [b"", b"\\ud800", b"1e999"]


def read(content):
    rows = parse_rows(parse_table(content, "x", COLUMNS), graded=True)
    return rows.fingerprint(), rows.judges(), rows.features(["id"])


def zipped(parts):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            archive.writestr(zipfile.ZipInfo(name), part, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def workbook_parts():
    content = io.BytesIO()
    with pd.ExcelWriter(content) as writer:
        FRAME.to_excel(writer, sheet_name="One", index=False)
        FRAME.assign(id=[3, 4]).to_excel(writer, sheet_name="Two", index=False)
    with zipfile.ZipFile(content) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


PARTS = workbook_parts()
FILES = {
    "csv": (FRAME.to_csv().encode(), bytes),
    "tsv": (FRAME.to_csv(sep="\t").encode("utf-16"), bytes),
    "gzip": (gzip.compress(FRAME.to_csv().encode(), mtime=0), bytes),
    "json": (FRAME.to_json(orient="records").encode(), bytes),
    "jsonl": (FRAME.to_json(orient="records", lines=True).encode(), bytes),
    "parquet": (FRAME.to_parquet(), bytes),
    "xlsx": (zipped(PARTS), bytes),
    "sheet": (PARTS[SHEET], lambda sheet: zipped(PARTS | {SHEET: bytes(sheet)})),
}
TRIES = 40


@pytest.mark.parametrize("kind", FILES)
def test_a_damaged_file_gives_rows_or_our_error(kind):
    whole, pack = FILES[kind]
    assert read(pack(whole))[2][:2].tolist() == [[1], [2]]
    chance = random.Random(kind)
    for _ in range(TRIES):
        content = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(content) + 1)
            content[start : start + chance.choice([0, 1, 1, 1, 9, 999])] = chance.choice(PIECES)
        with suppress(HumorJaxError):
            read(pack(content))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: zipped(PARTS | {SHEET: PARTS[SHEET][:-200]}), "not a readable .xlsx"),
        (lambda: zipped({k: v for k, v in PARTS.items() if k != SHEET}), "a sheet is missing"),
        (lambda: zipped(PARTS | {SHEET: bytes(2**24)}), "over 100 times its size"),
        (lambda: zipped(PARTS | {SHEET: PARTS[SHEET].replace(b'"3"', b'"999999999"')}), "past"),
        (lambda: pd.DataFrame(0, range(10**6), list("abcdefgh")).to_parquet(), "over 100 times"),
        (lambda: gzip.compress(bytes(2**24)), "over 100 times its size"),
        (lambda: b"original,edit\na,b" + b"\n" * 5_000_001, "5,000,000 rows"),
        (lambda: b"original,edit" + b"," * 5_000, "5,000 columns"),
        (lambda: b"original,edit" + b"," * 999 + b"\n" * 60_000, "50,000,000 cells"),
        (lambda: pd.DataFrame({"id": False}, range(5_000_001)).to_parquet(), "5,000,000 rows"),
    ],
)
def test_damage_and_bombs_are_named(make, message):
    with pytest.raises(HumorJaxError, match=message):
        read(make())


def test_a_bomb_in_a_data_zip(tmp_path):
    (tmp_path / "data.zip").write_bytes(zipped({"train.csv": bytes(2**24)}))
    with pytest.raises(HumorJaxError, match=r"train\.csv unpacks to over 100 times"):
        open_source(tmp_path / "data.zip").read(1, "train")


def test_pandas_waits_until_a_table_is_read():
    code = "import sys, humor_jax.cli, humor_jax.data.splits; print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
