import datetime

import openpyxl
import pytest

from humor_jax import HumorJaxError
from humor_jax.data.rows import read_rows

HEADER = ["id", "original", "edit", "meanGrade"]


def read(tmp_path, number_format="General", **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in *sheet["A"], *sheet["D"]:
            cell.number_format = number_format
    book.save(tmp_path / "in.xlsx")
    return read_rows(tmp_path / "in.xlsx", graded=True)


def test_every_sheet_with_the_columns_is_read(tmp_path, capsys):
    rows = read(
        tmp_path,
        One=[HEADER, [1, "<a/>", "b", 1]],
        Key=[["id", "A number"], ["edit", "A word"]],
        Two=[["Title"], ["seen", *HEADER[::-1]], [datetime.date(2020, 1, 2), 2, "c", "<a/>", 2]],
    )
    assert (rows.ids, rows.grades.tolist()) == (["1", "2"], [[1], [2]])
    assert "without the columns: Sheet, Key" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([HEADER, [2, "<a/>", "#N/A", 1]], "sheet Two, row 2: the cell C2 holds the error #N/A"),
        ([HEADER, [1, "<a/>", "c", 1]], "sheet Two, row 2: the id 1 is also on .*sheet One, row 2"),
        ([HEADER[:3], [2, "<a/>", "c"]], "sheet Two, row 2: there is no column meanGrade"),
    ],
)
def test_faults_name_their_sheet(second, message, tmp_path):
    with pytest.raises(HumorJaxError, match=message):
        read(tmp_path, One=[HEADER, [1, "<a/>", "b", 1]], Two=second)


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (7, "000", "007"),
        (1234, "000", "1234"),
        (1.1, "0.00", "1.10"),
        (7, '"ID-"0000_);[Red]0', "ID-0007"),
        (12345, r"000\-0000", "001-2345"),
        (12345, "#,##0", "12,345"),
        (0.07, "0%", "7%"),
        (2**53 - 1, "0", "9007199254740991"),
        (1.25, "0.0", "1.25"),
        (12345, "0.00E+00", "12345"),
        (7, "@", "7"),
    ],
)
def test_ids_are_as_shown_and_grades_as_stored(value, number_format, shown, tmp_path):
    rows = read(tmp_path, number_format, One=[HEADER, [value, "<a/>", "b", 0.625]])
    assert (rows.ids, rows.grades.tolist()) == ([shown], [[0.625]])
