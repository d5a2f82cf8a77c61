import pandas as pd
import pytest

from humor_jax.data.sources import open_source


def rows(*ids):
    return pd.DataFrame({"id": ids, "original": "a <b/>", "edit": ids, "meanGrade": 1})


def workbook(path, titles):
    with pd.ExcelWriter(path) as writer:
        for title, frame in titles.items():
            frame.to_excel(writer, sheet_name=title, index=False)
    return path


def ids(source):
    return [(found := source.read(1, split)) and found.ids for split in ("train", "dev", "test")]


@pytest.mark.parametrize(
    ("titles", "expected"),
    [
        (["train", "dev", "test"], [["0"], ["1"], ["2"]]),
        (["Test set", "Training", "Validation (2020)"], [["1"], ["2"], ["0"]]),
        (["January", "February", "test"], [["0", "1"], None, ["2"]]),
        (["train 1", "train 2", "held back"], [["0", "1"], None, None]),
        (["Test cricket", "Software development"], [["0", "1"], None, None]),
        (["test"], [["0"], None, None]),
    ],
)
def test_sheets_named_as_splits_are_splits(titles, expected, tmp_path):
    path = workbook(tmp_path / "train.xlsx", {t: rows(str(i)) for i, t in enumerate(titles)})
    for data in path, tmp_path, {"train": path}:
        assert ids(open_source(data)) == expected


def test_a_column_may_name_the_splits():
    frame = rows("a", "b", "c", "d").assign(Split=["train", "TEST", "val", "train"])
    assert ids(open_source(frame)) == [["a", "d"], ["c"], ["b"]]
    assert ids(open_source({"train": frame, "dev": rows("e")})) == [["a", "d"], ["e"], ["b"]]


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("subset", ["software development", "Test cricket", "sport"], ["abc", None, None]),
        ("subset", ["training", "politics", "sport"], ["abc", None, None]),
        ("split", ["a test of wits", "sport", "sport"], ["abc", None, None]),
        ("subset", ["train", "dev_set", "spare"], ["a", "b", None]),
        ("set", ["", "", "test"], ["ab", None, "c"]),
    ],
)
def test_only_exact_names_are_splits(column, values, expected):
    source = open_source(rows("a", "b", "c").assign(**{column: values}))
    assert ids(source) == [own and list(own) for own in expected]


def test_a_workbook_may_hold_both_subtasks(tmp_path):
    pairs = rows("a").add_suffix("1").join(rows("b").add_suffix("2"))
    path = workbook(tmp_path / "all.xlsx", {"task1_train": rows("a"), "task2_train": pairs})
    assert [open_source(path).read(subtask, "train").subtask for subtask in (1, 2)] == [1, 2]
