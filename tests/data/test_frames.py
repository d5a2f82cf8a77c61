import numpy as np
import pandas as pd
import pytest

from humor_jax import HumorJaxError
from humor_jax.data.rows import read_rows, rows_from_frame
from humor_jax.data.sources import FRAMES, SAMPLE, data_kind, open_source

SINGLES = pd.DataFrame({"original": "a <b/>", "edit": ["c", "d"], "meanGrade": [0.6, 0.0]})
PAIRS = SINGLES.add_suffix("1").join(SINGLES.add_suffix("2"))


def graded(frame, name="mine"):
    return rows_from_frame(frame, name, graded=True)


def test_a_frame_has_the_fingerprint_of_its_file():
    # The digest that version 0.1.0 gives, and that its runs record.
    for rows in read_rows(SAMPLE / "dev.csv", True), graded(pd.read_csv(SAMPLE / "dev.csv")):
        assert rows.fingerprint()[:16] == "32d2a5237d29e6b9"


def test_an_index_named_id_is_the_id_column():
    assert graded(SINGLES.set_axis(pd.Index(["07", "x"], name="ID"))).ids == ["07", "x"]
    assert graded(SINGLES.set_axis([7, 8])).ids == ["1", "2"]


def test_features_lie_beside_their_edits():
    rows = graded(SINGLES.assign(a=[1, 2], b_c=["0,5", "-1e3"]))
    assert rows.features(["b_c", "a"]).tolist() == [[0.5, 1], [-1000, 2]]
    assert rows.take([1]).features(["a"]).tolist() == [[2]]
    assert (rows.features([]).shape, rows.features([]).dtype) == ((2, 0), np.float32)
    pairs = graded(PAIRS.assign(own1=[1, 2], own2=[3, 4], both=[5, 6]))
    assert pairs.features(["own", "both"]).tolist() == [[1, 5], [3, 5], [2, 6], [4, 6]]


@pytest.mark.parametrize("cell", [None, "x", np.inf, 1e39])
def test_a_feature_must_be_a_finite_number(cell):
    rows = graded(SINGLES.assign(a=1)).joined(graded(SINGLES.assign(a=[1, cell]), "extra"))
    with pytest.raises(HumorJaxError, match=r"extra, row 2: a is .*not a finite number"):
        rows.take([0, 3]).features(["a"])


def test_a_comma_that_may_mark_thousands_is_not_guessed_at():
    assert graded(SINGLES.assign(a=["1,250", "0,5"])).features(["a"]).tolist() == [[1.25], [0.5]]
    with pytest.raises(HumorJaxError, match=r"row 1: .*'1,250' may mark thousands"):
        graded(SINGLES.assign(a=["1,250", "900"])).features(["a"])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([True, False], [1, 0]),
        (["FALSE", " Yes"], [0, 1]),
        (["1,000", "1,000,000"], [1e3, 1e6]),
        (["1,000.5", "2,000"], [1000.5, 2000]),
    ],
)
def test_features_as_people_write_them(cells, values):
    assert graded(SINGLES.assign(a=cells)).features(["a"]).ravel().tolist() == values


def test_a_copy_of_the_answer_is_no_feature():
    frame = pd.read_csv(SAMPLE / "dev.csv")
    rows = graded(frame.assign(score=frame.meanGrade.round(1), size=frame.edit.str.len(), flat=0))
    rows.refuse_answers(["size", "flat"])
    with pytest.raises(HumorJaxError, match="names score, which holds the answer"):
        rows.refuse_answers(["size", "score"])


def test_a_missing_column_is_named_with_its_file():
    rows = graded(SINGLES.assign(a=1)).joined(graded(SINGLES, "extra"))
    with pytest.raises(HumorJaxError, match="extra, row 1: there is no column a"):
        rows.features(["a"])
    with pytest.raises(HumorJaxError, match="mine has no column grades"):
        rows.judges()


@pytest.mark.parametrize(
    ("grades", "mean", "shares"),
    [
        ("00012", 0.6, [0.6, 0.2, 0.2, 0]),
        (12, 0.6, [0.6, 0.2, 0.2, 0]),
        ("11.0", 0.67, [1 / 3, 2 / 3, 0, 0]),
        (0, 0, [1, 0, 0, 0]),
        ("432221", 2, [0, 0.2, 0.6, 0.2]),
        ("33", 1.7, [0, 0, 0, 1]),
    ],
)
def test_judges(grades, mean, shares):
    rows = graded(SINGLES.assign(grades=grades, meanGrade=mean))
    np.testing.assert_allclose(rows.judges(), [shares] * 2, rtol=1e-6)


def test_the_judges_of_a_pair():
    rows = graded(PAIRS.assign(grades1=["3", "2"], grades2=["1", "0"]).assign(meanGrade1=[3, 2]))
    assert rows.judges()[[0, 2, 3]].argmax(1).tolist() == [3, 2, 0]


def test_frames_and_files_as_a_source():
    assert open_source(SINGLES).read(1, "dev") is None
    source = open_source({"train": SINGLES, "validation": SAMPLE / "dev.csv"})
    dev = source.read(1, "dev")
    assert (source.name, len(source.read(1, "train")), len(dev)) == (FRAMES, 2, 40)
    assert (data_kind(source, dev), data_kind(open_source(SAMPLE), dev)) == ("own", "sample")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1], "must be a path, a pandas DataFrame.*not list"),
        ({"tarin": SINGLES}, "'tarin', not one of train"),
        ({"train": 3}, "must be a DataFrame or a path, not int"),
        ({"dev": SINGLES, "validation": SINGLES}, "dev split twice"),
    ],
)
def test_wrong_sources(data, message):
    with pytest.raises(HumorJaxError, match=message):
        open_source(data)
