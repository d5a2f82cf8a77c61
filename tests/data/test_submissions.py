import numpy as np
import openpyxl
import pandas as pd
import pytest

from humor_jax import HumorJaxError
from humor_jax.data.formats import read_table
from humor_jax.data.kept import columns_of
from humor_jax.data.rows import rows_from_frame
from humor_jax.data.submissions import check_output, is_submission, read_answers, to_bytes

NOTES = {"=My Note": ["=1+1", "#N/A"], "Code": ["007", "1.10"], "pred": ["old", ""]}
FRAME = pd.DataFrame({"id": ["07", "8"], "original": "a <b/>", "edit": ["c", "None"], **NOTES})
ROWS = rows_from_frame(FRAME, "mine", graded=False)
PAIRS = rows_from_frame(FRAME.add_suffix("1").join(FRAME.add_suffix("2")), "pairs", graded=False)
PRED = {"pred": np.array([1.0, 2.0])}


def write(path, *answered):
    path.write_bytes(to_bytes(path.name, answered or [(ROWS, PRED)]))
    return path


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.jsonl", "a.json", "a.parquet", "a.xlsx"])
def test_kept_columns_stay_text_and_only_our_own_output_is_replaced(name, tmp_path):
    assert is_submission(write(tmp_path / name), [ROWS])
    path = write(tmp_path / name, (ROWS, columns_of(ROWS) | PRED))
    table = read_table(path, ["id", "pred"])
    found = {header: table.frame[key].tolist() for key, header in table.headers.items()}
    assert list(map(float, found.pop("pred"))) == [1, 2]
    assert found == FRAME.rename(columns={"pred": "pred (input)"}).to_dict("list")
    assert is_submission(path, [ROWS], keep=True)
    assert not is_submission(path, [ROWS])
    assert not is_submission(path, [ROWS.take([0])], keep=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda book: book.create_sheet("notes").append(["keep me"]),
        lambda book: book.active.cell(2, 5, "a note"),
        lambda book: book.active.append(["Mean", "=AVERAGE(B2:B3)"]),
        lambda book: book.active.insert_rows(1) or book.active.cell(1, 1, "A title"),
        lambda book: book.active.add_chart(openpyxl.chart.BarChart(), "D2"),
    ],
)
def test_a_workbook_that_holds_anything_else_is_not_replaced(change, tmp_path):
    book = openpyxl.load_workbook(write(tmp_path / "a.xlsx"))
    change(book)
    book.save(tmp_path / "a.xlsx")
    assert not is_submission(tmp_path / "a.xlsx", [ROWS])


@pytest.mark.parametrize("text", ["Run 3\nid,pred\n1,1", "id,pred\n1,1,good", "id,pred\n1,1\nNote"])
def test_nor_is_a_text_file(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert not is_submission(tmp_path / "a.csv", [ROWS])


def test_nor_is_a_zip_with_the_other_subtask(tmp_path):
    path = write(tmp_path / "a.zip", (ROWS, PRED), (PAIRS, PRED))
    assert is_submission(path, [ROWS, PAIRS]) and not is_submission(path, [ROWS])


def test_what_a_sheet_cannot_hold_is_refused_before_scoring():
    rows = rows_from_frame(FRAME.assign(Code=["", "\x07"]), "mine", graded=False)
    check_output("a.xlsx", [rows])
    with pytest.raises(HumorJaxError, match=r"row 2: .* cannot hold the Code"):
        check_output("a.xlsx", [rows], keep=True)


def test_a_prediction_that_would_overflow_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("id,pred\n07,1\n8,1e200")
    with pytest.raises(HumorJaxError, match="row 3: pred is '1e200'"):
        read_answers(tmp_path / "a.csv", [ROWS])
