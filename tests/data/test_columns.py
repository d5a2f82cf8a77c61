import numpy as np
import pandas as pd
import pytest

from humor_jax import HumorJaxError
from humor_jax.config.recipes import load_recipe, parse_overrides
from humor_jax.config.schema import DataConfig
from humor_jax.data.columns import expected_columns
from humor_jax.data.formats import parse_table
from humor_jax.data.metrics import label_metrics
from humor_jax.data.rows import parse_rows
from humor_jax.data.sources import open_source


def read(text, **keys):
    data = DataConfig(**keys)
    return parse_rows(
        parse_table(text.encode(), "x", expected_columns(data), data), True, data=data
    )


@pytest.mark.parametrize(
    ("text", "keys", "target", "grades"),
    [
        ("text,score\na,4.5\nb,-70", {}, "rating", [4.5, -70]),
        ("Text;Label\na;1\nb;0", {}, "label", [1, 0]),
        ("text,label\na,True\nb,no", {}, "label", [1, 0]),
        ("text,label\na,1\nb,4", {}, "rating", [1, 4]),
        ("text,label\na,1\nb,0", {"scale": [0, 5]}, "rating", [1, 0]),
        ("text,label\na,1\nb,0", {"target": "rating"}, "rating", [1, 0]),
        ("chosen,rejected\na,b", {}, "preference", [1, 0]),
        ("title\nA,B\na,b", {"columns": {"chosen": "A", "rejected": "B"}}, "preference", [1, 0]),
        ("j,n,label\na,2,0\nb,3,1", {"columns": {"text": "j", "grade": "n"}}, "rating", [2, 3]),
    ],
)
def test_layouts_of_whole_texts(text, keys, target, grades):
    rows = read(text, **keys)
    assert [edit.edited for edit in rows.edits] == ["a", "b"] and rows.whole_texts
    assert (rows.target, rows.grades.ravel().tolist()) == (target, grades)


def test_a_text_is_never_searched_for_a_span():
    rows = read('text,score\n"Knock  knock.\n<Who/> is <mask>?",2')
    assert rows.edits[0].original == rows.edits[0].edited == "Knock knock. <Who/> is <mask>?"


def test_edits_come_first_unless_texts_are_asked_for():
    text = "text,original,edit,meanGrade\nc,<a/>,b,1"
    assert (read(text).edits[0].edited, read(text).target) == ("b", "rating")
    assert read(text, columns={"text": "text"}).edits[0].edited == "c"


def test_mapped_edits_are_the_usual_ones():
    names = {"id": "n", "original": "was", "edit": "is", "grade": "fun"}
    mapped = read("n,was,is,fun\n07,a <b/> c,d,2\n8,a b c,a e c,1", columns=names)
    usual = read("id,original,edit,meanGrade\n07,a <b/> c,d,2\n8,a <b/> c,e,1")
    assert (mapped.ids, mapped.fingerprint()) == (usual.ids, usual.fingerprint())


def test_rows_without_a_grade_are_left_out_and_counted(caplog):
    rows = read("text,score\na,\nb,2\nc,NA\nd,3")
    assert (rows.ids, rows.ungraded) == (["2", "4"], ("1", "3"))
    assert "left out 2 rows whose grade is empty" in caplog.text


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("text,score\na,6", {"scale": [0, 5]}, "row 2: score is '6', not a number from 0 to 5"),
        ("text,label\na,0.5", {"target": "label"}, "row 2: label is '0.5', not 0 or 1"),
        ("text,label\n ,1", {}, "no row with all its grades and a text"),
        ("text,label\na,1", {"columns": {"grade": "fun"}}, "no column fun"),
        ("text,label\na,1", {"columns": {"text": "joke"}}, "no column joke"),
        ("text,label\na,1", {"columns": {"id": "key"}}, "no column key"),
        ("text,fun\na,1", {}, "data.columns.grade names another"),
        ("text,score\na,NA", {}, "no row with all its grades"),
        ("chosen,other\na,b", {}, "no column rejected"),
    ],
)
def test_faults_are_named(text, keys, message):
    with pytest.raises(HumorJaxError, match=message):
        read(text, **keys)


def test_dev_ratings_that_happen_to_be_0_or_1_stay_ratings():
    train, dev = (pd.DataFrame({"text": ["a", "b"], "score": [0, top]}) for top in (3, 1))
    assert open_source({"train": train, "dev": dev}).read(1, "dev").target == "rating"


def test_a_file_is_checked_once_when_its_target_is_filled_in():
    source = open_source(pd.DataFrame({"text": ["a", "b"], "label": [0, 1]}))
    rows = source.read(1, "train")
    assert source.read_as(rows.settled(DataConfig())).read(1, "train") is rows


def test_columns_are_set_as_text_and_checked():
    data = load_recipe("jokes", parse_overrides(["data.columns.grade=1", "data.scale=[0,5]"])).data
    assert (data.columns.grade, data.bounds) == ("1", (0, 5))
    for keys, message in [
        ({"data.columns.txt": "a"}, "unknown key data.columns.txt"),
        ({"data.scale": [5, 0]}, "from low to high"),
        ({"data.columns.grade": "fun", "data.features": ["fun"]}, "holds the answer"),
    ]:
        with pytest.raises(HumorJaxError, match=message):
            load_recipe("jokes", keys)


def test_label_metrics_by_hand():
    found = label_metrics(np.array([1, 1, 1, 0]), np.array([0.9, 0.6, 0.2, 0.4]))
    log_loss = -np.log(0.9 * 0.6 * 0.2 * 0.6) / 4
    assert found == pytest.approx({"accuracy": 3 / 4, "f1": 4 / 5, "log_loss": log_loss})
