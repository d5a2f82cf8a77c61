import datetime
import gzip

import openpyxl
import pandas as pd
import pytest

from humor_jax import HumorJaxError
from humor_jax.data import limits
from humor_jax.data.columns import COLUMNS
from humor_jax.data.formats import parse_table, read_text
from humor_jax.data.rows import parse_rows, read_rows

CELLS = [
    ["007", '"Café" shuts, says <owner/>', "None", "0.2"],
    ["1.10", "Mayor\u2019s <plan/>; it fails", "true", "1.0"],
    ["=1+1", "<s> and [SEP] beat <.*/>", "=NA()", "3"],
]
HEADER = ["id", "original", "edit", "meanGrade"]
FRAME = pd.DataFrame(CELLS, columns=HEADER)
CSV = FRAME.to_csv(index=False, lineterminator="\n")
COMMAS = FRAME.assign(meanGrade=FRAME.meanGrade.str.replace(".", ","))

VARIANTS = {
    "clean": CSV.encode(),
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "utf-16 without a mark": CSV.encode("utf-16-be"),
    "windows": CSV.replace("\n", "\r\n").encode("cp1252"),
    "mac roman": CSV.replace("\n", "\r").encode("mac_roman"),
    "old mac line ends": CSV.replace("\n", "\r").encode(),
    "semicolons and decimal commas": COMMAS.to_csv(index=False, sep=";").encode(),
    "sep line": b"sep=|\n" + FRAME.to_csv(index=False, sep="|").encode(),
    "tabs": FRAME.to_csv(index=False, sep="\t").encode(),
    "tabs without quoting": "\n".join(map("\t".join, [HEADER, *CELLS])).encode(),
    "title and blank rows": ('My "best edits, 2020\n\n' + CSV.replace("\n", "\n,,,\n\n")).encode(),
    "header spelling": CSV.replace(",".join(HEADER), "ID, Original ,EDIT,Mean Grade").encode(),
    "column order": FRAME[HEADER[::-1]].assign(note="x").to_csv().encode(),
    "spaces": CSV.replace("None", "\u00a0None ").replace(" shuts", "\u00a0 shuts").encode(),
    "json lines": FRAME.to_json(orient="records", lines=True).encode(),
    "json lines with commas": FRAME.to_json(orient="records", lines=True)
    .replace("\n", ",\n")
    .encode(),
    "a markdown fence": f"```csv\n{CSV}```\n".encode(),
    "full-width digits": CSV.replace("0.2", "\uff10\uff0e\uff12").encode(),
    "json array": FRAME.to_json(orient="records", indent=2).encode(),
    "a header of two lines": FRAME.assign(**{"a\nb": 1, "c": 2}).to_csv(index=False).encode(),
    "gzip": gzip.compress(CSV.encode()),
    "utf-32": CSV.encode("utf-32"),
    "a title in brackets": b"[Draft] edits\n" + CSV.encode(),
    "separators at the ends of rows": CSV.replace("\n", ",,\n").replace("e,,", "e", 1).encode(),
    "a row repeated exactly": (CSV + CSV.splitlines()[1]).encode(),
    "parquet indexed by id": FRAME.set_index("id").to_parquet(),
    "parquet": FRAME.astype({"meanGrade": float}).to_parquet(),
}


def check(rows):
    assert rows.ids == ["007", "1.10", "=1+1"]
    assert [edit.replacement for edit in rows.edits] == ["None", "true", "=NA()"]
    assert [edit.original for edit in rows.edits] == [
        '"Café" shuts, says owner',
        "Mayor\u2019s plan; it fails",
        "<s> and [SEP] beat .*",
    ]
    assert rows.grades.tolist() == [[0.2], [1.0], [3.0]]


def read(tmp_path, content, graded=True):
    path = tmp_path / "rows.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_rows(path, graded)


@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_people_save_them(variant, tmp_path):
    check(read(tmp_path, VARIANTS[variant]))


def workbook(path, rows):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Edits")
    for row in [["A title"], [], HEADER, *rows]:
        sheet.append(row)
    for cell in (cell for row in sheet for cell in row if cell.data_type == "f"):
        cell.data_type = "s"
    book.save(path)
    return path


def test_a_workbook_with_typed_cells(tmp_path):
    rows = [CELLS[0], [*CELLS[1][:2], True, 1], CELLS[2]]
    check(read_rows(workbook(tmp_path / "rows.xlsx", rows), graded=True))


def test_an_id_that_a_spreadsheet_made_a_date_is_refused(tmp_path):
    path = workbook(tmp_path / "rows.xlsx", [[datetime.date(2020, 1, 2), *CELLS[0][1:]]])
    with pytest.raises(HumorJaxError, match=r"row 4: .*date"):
        read_rows(path, graded=True)


@pytest.mark.parametrize(
    "edit", ["café", "\u201cCAFÉ\u201d", "Spaß", "it\u2019s", "\u2122", "£5", "São"]
)
def test_short_windows_files_are_not_taken_for_damaged_utf8(edit, tmp_path):
    rows = read(tmp_path, f"original,edit\n<a/>,{edit}".encode("cp1252"), graded=False)
    assert rows.edits[0].replacement == edit


@pytest.mark.parametrize("edit", ["plan \u0412", "\u2122", "\u0151", "\u65e5", "caf\u00c3\u00a9"])
def test_valid_utf8_is_taken_as_it_is(edit, tmp_path):
    rows = read(tmp_path, f"original,edit\nSenate passes <budget/> bill,{edit}\n", graded=False)
    assert rows.edits[0].replacement == edit


@pytest.mark.parametrize("edit", ["pi\u00f1ata", "it\u2019s", "\u2122", "\U0001f600", "\u0412"])
def test_a_stray_byte_does_not_garble_the_other_rows(edit, tmp_path):
    content = f"original,edit\n<a/>,b\n<a/>,{edit}\n".encode() + b"Caf\xe9 <a/>,b\n"
    with pytest.raises(HumorJaxError, match=r"row 3: .* is garbled"):
        read(tmp_path, content, graded=False)
    with pytest.raises(HumorJaxError, match=r"line 3: .* is garbled"):
        read_text(tmp_path / "rows.txt")


def test_a_file_cut_inside_a_character_is_refused(tmp_path):
    for content in b"<a/>,caf\xc3", b"<a/>,it\xe2\x80", b"<caf\xc3\xa9/>,caf\xc3":
        with pytest.raises(HumorJaxError, match=r"(row|line) 2: "):
            read(tmp_path, b"original,edit\n" + content, graded=False)


GOOD = '{"original": "<a/>", "edit": "b"}\n'


@pytest.mark.parametrize(
    ("text", "bad", "ids"),
    [
        (GOOD + '{"original": "<a\n' + GOOD + "7\n", [2, 4], ["1", "3"]),
        ('original,edit\n"<a/>,b\n"<a/>\nc",b\n"Big" <a/>,b\n<a/>,b', [2, 5], ["2", "4"]),
        ('original,edit\n<a/>,b\n"<a/>,b', [3], ["1"]),
    ],
)
def test_a_broken_line_can_be_skipped(text, bad, ids):
    skipped = {}
    rows = parse_rows(parse_table(text.encode(), "x", COLUMNS), False, skipped)
    assert (sorted(row for _, row in skipped), rows.ids) == (bad, ids)


def test_repeated_rows_are_all_answered_and_graded_once(tmp_path, capsys):
    content = VARIANTS["a row repeated exactly"]
    assert read(tmp_path, content, graded=False).ids == ["007", "1.10", "=1+1", "007"]
    assert len(read(tmp_path, content)) == 3
    assert "left out 1 rows" in capsys.readouterr().err


def test_parquet_ids_keep_their_digits(tmp_path):
    counted = FRAME.drop(columns="id").set_axis(pd.RangeIndex(5, 8, name="id"))
    assert read(tmp_path, counted.to_parquet()).ids == ["5", "6", "7"]
    long = FRAME.assign(id=pd.array([2**60 + 1, 2, None], "Int64"))
    long.iloc[2] = None
    assert read(tmp_path, long.to_parquet()).ids == [str(2**60 + 1), "2"]


def test_rows_without_ids_are_numbered(tmp_path):
    assert read(tmp_path, "original,edit\n<a/>,b\n\n<c/>,d", graded=False).ids == ["1", "2"]


def test_pairs_are_told_by_their_columns_and_get_labels(tmp_path):
    header = "original1,edit1,meanGrade1,original2,edit2,meanGrade2\n"
    rows = read(tmp_path, header + "<a/>,b,1,<a/>,c,2\n<a/>,b,1,<a/>,d,1\n<a/>,b,1,<a/>,e,0")
    assert (rows.subtask, rows.labels.tolist()) == (2, [2, 0, 1])


def test_one_message_lists_the_faults_by_row(tmp_path):
    lines = ["1,a,b,1", "2,<a/><b/>,c,1", "3,<a/>,,1", "5,<a/>,c,4", "5,<a/>,b,1", "6,<a/>,b,inf"]
    with pytest.raises(HumorJaxError) as caught:
        read(tmp_path, "\n".join([",".join(HEADER), *lines, "7,<a/>,b,1,2"]))
    causes = ["no span", "2 spans", "edit is empty", "'4'", "also on row 5", "'inf'", "more cells"]
    for row, (line, cause) in enumerate(zip(str(caught.value).split("\n"), causes, strict=True), 2):
        assert f"rows.txt, row {row}: " in line and cause in line


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"id,original,edit,meanGrade\n", "no rows"),
        (b"id,original,meanGrade\n1,<a/>,1", "no column edit"),
        (b"a,b\n1,2", "no header"),
        (b"id,original,edit,meanGrade\n1\x07,<a/>,b,1", "control character"),
        (b"original,edit,Edit,meanGrade\n<a/>,b,c,1", "edit twice"),
        (b'original,edit,meanGrade\n"<a/>,b,1\n<a/>,b,1', "row 2: .*quotes"),
        (b'{"original": "<a/>", "edit": "b", "meanGrade": 1}\n[', "row 2: not one JSON object"),
        (b'original,edit,meanGrade\n"Big" <a/>,b,1', "row 2: .*quotes"),
        (b'T\n\noriginal,edit,meanGrade\n"<a/>\n\nb",b,1\n\nc,d,1', "row 8: .*no span"),
        (b"original,edit,meanGrade\n<a/>,b,1,,x", "row 2: .*more cells"),
        (b"original,edit,meanGrade\n<a/>,b,1" + b",x" * 99, "row 2: .*more cells"),
        (b"original,edit,meanGrade\n<a/>,b,", "no column meanGrade"),
        (b"id,original,edit,meanGrade\n1,<a/>,b,1\n1,<a/>,c,1", "row 3: .*its own id"),
        (b"Id,Original,New Word\n1,<a/>,b", "It has: Id, Original, New Word"),
        (b'[{"original": "<a/>"},\n{', "not a JSON array.*line 2"),
        (b'[{"original": "<a/>", "edit": [1], "meanGrade": 1}]', "row 1: a cell holds a list"),
        pytest.param(b'[{"a":' * 100_000, "not a JSON array", id="deep array"),
        pytest.param(b'{"a":' * 100_000, "row 1: not one JSON object", id="deep object"),
        (b"\x1f\x8b and no more", "damaged gzip"),
        (b"PAR1 and no more", "damaged Parquet"),
        (b"PK\x03\x04 and no more", "not a readable"),
        (b"original,edit,meanGrade\n" + b"a,b,1\n" * 50, "Later rows were not checked"),
    ],
)
def test_refusals(content, message, tmp_path):
    with pytest.raises(HumorJaxError, match=message):
        read(tmp_path, content)


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(HumorJaxError, match="limit of 512 MB"):
        read_rows(tmp_path / "huge.csv", graded=False)
