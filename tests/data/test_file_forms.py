"""A file is read as its author meant it, or refused by name."""

import io
import json
import re

import pandas as pd
import pytest

from humor_jax import HumorJaxError
from humor_jax.config.schema import DataConfig
from humor_jax.data.columns import expected_columns
from humor_jax.data.formats import parse_table
from humor_jax.data.rows import parse_rows
from humor_jax.data.sources import open_source
from humor_jax.data.splits import load_splits

HEADERLESS = {"header": ["score", "text"]}
# Texts that look like a header, a separator, a quoted cell or JSON.
TRICKY = [
    "id, text, score",
    "original;edit;meanGrade",
    "chosen|rejected",
    "text",
    '"Hello," he said',
    '"Never closed',
    'never opened"',
    '{"text": "a", "score": 1}',
    "1,000",
]


def read(content, graded=True, skipped=None, **keys):
    data, content = DataConfig(**keys), content.encode() if isinstance(content, str) else content
    return parse_rows(
        parse_table(content, "x", expected_columns(data), data), graded, skipped, data
    )


def texts(rows):
    return [edit.word for edit in rows.edits]


def grades(rows):
    return rows.grades.ravel().tolist()


def column(*cells):
    return pd.DataFrame({"text": [f"t{i}" for i in range(len(cells))], "label": cells})


def as_csv(frame, **options):
    return frame.to_csv(index=False, **options)


def as_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_workbook(frame, **options):
    frame.to_excel(file := io.BytesIO(), index=False, **options)
    return file.getvalue()


@pytest.mark.parametrize("first", range(len(TRICKY)))
def test_no_text_changes_how_its_file_is_parsed(first):
    own = TRICKY[first:] + TRICKY[:first]
    frame = pd.DataFrame({"score": range(len(own)), "text": own})
    unquoted = "".join(f"{score}\t{text}\n" for score, text in enumerate(own))
    files = [("score\ttext\n" + unquoted, {}), (unquoted, HEADERLESS), (as_workbook(frame), {})]
    for sep in ",\t;|":
        files += [(as_csv(frame, sep=sep), {}), (as_csv(frame, sep=sep, header=False), HEADERLESS)]
    for content, keys in files:
        rows = read(content, **keys)
        assert (texts(rows), grades(rows)) == (own, list(range(len(own))))
    assert texts(read(as_csv(frame[["text"]]), graded=False)) == own


@pytest.mark.parametrize("text", ["Line one\n\tline two", "Q:\tWhy?\nA:\tBecause."])
def test_a_quoted_text_of_a_tsv_may_hold_tabs_and_line_breaks(text):
    rows = read(as_csv(pd.DataFrame({"score": [3, 4], "text": [text, "b"]}), sep="\t"))
    assert (texts(rows), grades(rows)) == ([" ".join(text.split()), "b"], [3, 4])


def test_a_line_of_a_one_column_file_is_its_text():
    lines = ["Well, well; well", '"Hello," he said', "a\tb"]
    assert texts(read("\n".join(["text", *lines]), graded=False)) == [*lines[:2], "a b"]


def test_a_quoted_cell_of_a_tsv_may_hold_tabs_and_lines_beside_a_badly_quoted_one():
    frame = pd.DataFrame({"text": ['a\t"b"', "c\nd\te"], "score": [2, 3]})
    assert texts(read(as_csv(frame, sep="\t") + '"f" g\t4\n')) == ['a "b"', "c d e", '"f" g']


@pytest.mark.parametrize(
    "content",
    [
        "4\tone\ttwo\t\n2\tthree\n",
        "4,one two\r\n2,three",
        "score\ttext\n4\tone\ttwo\n2\tthree",
        "id,Text,score\n7,one two,4\n8,three,2",
        as_lines({"text": "one two", "score": 4}, {"text": "three", "score": 2}),
        as_workbook(pd.DataFrame([[4, "one two"], [2, "three"]]), header=False),
    ],
    ids=range(6),
)
def test_data_header_names_the_columns_of_a_file_that_has_none(content):
    rows = read(content, **HEADERLESS)
    assert (texts(rows), grades(rows)) == (["one two", "three"], [4, 2])


def test_a_missing_header_gets_its_remedy_and_a_wrong_one_loses_no_words():
    with pytest.raises(HumorJaxError, match=r"data\.header=\[score,text\]"):
        read("4\tone\n2\ttwo")
    with pytest.raises(HumorJaxError, match="row 1: score is 'Well', not a grade"):
        read("Well, hello", graded=False, **HEADERLESS)
    assert texts(read("text\nWell, hello", graded=False, **HEADERLESS)) == ["Well, hello"]


@pytest.mark.parametrize(
    "content",
    [
        "text\na\n\nb\n\n",
        'text\na\n""\nb',
        as_lines({"text": "a"}, {"text": ""}, {"text": "b"}),
        as_lines({"text": "a", "n": 1}, {"text": None}, {"text": "b"}),
        pd.DataFrame({"text": ["a", None, "b"]}).to_parquet(),
        as_workbook(pd.DataFrame({"text": ["a", None, "b"]})),
    ],
    ids=range(6),
)
def test_an_empty_text_keeps_its_number(content):
    with pytest.raises(HumorJaxError, match=r"row \d: the text is empty"):
        read(content, graded=False)
    assert read(content, graded=False, skipped={}).ids == ["1", "3"]


@pytest.mark.parametrize(
    "save", [as_csv, as_workbook, pd.DataFrame.to_parquet, lambda f: f.to_json(orient="records")]
)
def test_columns_with_similar_names_stay_apart(save):
    names = ["_text", "text", "score", "score %", "+", "-"]
    content = save(pd.DataFrame([["other", "mine", 2, 3, 4, 5]], columns=names))
    assert (texts(read(content)), grades(read(content))) == (["mine"], [2])
    assert [grades(read(content, columns={"grade": name})) for name in names[3:]] == [[3], [4], [5]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12,345", "1,000,000", "7"], [12345, 1e6, 7]),
        (["12,345", "0,5"], [12.345, 0.5]),
        (["1,200.5", "2,000"], [1200.5, 2000]),
    ],
)
def test_a_column_shows_what_its_commas_mean(cells, expected):
    assert grades(read(as_csv(column(*cells)))) == expected


@pytest.mark.parametrize(
    ("cells", "keys", "target", "expected"),
    [
        ([1, -1, "+1", "-1.0"], {}, "label", [1, 0, 1, 0]),
        ([1, -1], {"scale": [-1, 1]}, "rating", [1, -1]),
        ([1, -1, 0], {}, "rating", [1, -1, 0]),
        ([1, 2], {}, "rating", [1, 2]),
        ([1, 2.0], {"positive": 2}, "label", [0, 1]),
        (["Pun", "plain", " pun", "NaN"], {"positive": "pun"}, "label", [1, 0, 1]),
        (["pun", "None"], {"positive": "pun"}, "label", [1, 0]),
        (["yes", "no"], {"positive": False}, "label", [0, 1]),
        ([1, "NaN", "None", "#N/A", "", "<NA>", 0], {}, "label", [1, 0]),
    ],
)
@pytest.mark.parametrize("save", [as_csv, as_workbook])
def test_labels(cells, keys, target, expected, save):
    rows = read(save(column(*cells)), **keys)
    assert (rows.target, grades(rows)) == (target, expected)


@pytest.mark.parametrize(
    ("cells", "keys", "message"),
    [
        (["12,345", "900"], {}, "row 2: the comma in '12,345' may mark thousands"),
        (["pun", "plain", "pun"], {}, r"holds words: pun, plain\..*data\.positive"),
        (["pun", "plain"], {"positive": "puns"}, "the labels of x are pun, plain"),
        (["pun", *["none"] * 20, "pnu"], {"positive": "pun"}, "row 23: .*not none or pun"),
        (["pun", "plain", "plain", "pnu"], {"positive": "pun"}, "row 5: .*not plain or pun"),
        ([0, 1] * 10 + [2], {}, r"row 22: label is '2', not 0 or 1 .*data\.target=rating"),
        ([-1, 1] * 10 + [0], {}, "row 22: label is '0', not -1 or 1"),
        ([2, 3, 4, "yes"], {}, "row 5: label is 'yes', not a number"),
    ],
)
def test_a_stray_or_ambiguous_grade_is_refused(cells, keys, message):
    with pytest.raises(HumorJaxError, match=message):
        read(as_csv(column(*cells)), **keys)


def test_the_judges_of_a_text_are_averaged():
    frame = pd.DataFrame(
        [
            (7, "a", 1, 2, 9),
            (8, "b", 1, 5, 8),
            (7, "a", 2, 2, 9),
            (7, "a", 3, 5, 9),
            (8, "b", 2, "", 8),
        ],
        columns=["id", "text", "judge", "score", "size"],
    )
    for own in frame, frame.drop(columns="id"):
        rows = read(as_csv(own))
        assert (texts(rows), grades(rows)) == (["a", "b"], [3, 5])
        assert rows.features(["size"]).tolist() == [[9], [8]]
        with pytest.raises(HumorJaxError, match="row 2: judge differs between the rows"):
            rows.features(["judge"])
        assert len(read(as_csv(own), graded=False)) == 5


def test_the_judges_of_a_pair_vote():
    votes = "".join(f"1,<a/>,b,<a/>,c,{label}\n" for label in (1, 2, 2))
    rows = read("id,original1,edit1,original2,edit2,label\n" + votes)
    assert (rows.labels.tolist(), grades(rows)) == ([2], [0, 1])


def said(*contents):
    return [{"role": "user", "content": content} for content in contents]


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "Why so?", "chosen": "a", "rejected": "b"},
        {"prompt": said("Why", "so?"), "chosen": said("a"), "rejected": said("b")},
        {"chosen": said("Why", "so?", "a"), "rejected": said("Why", "so?", "b")},
        {"prompt": "Why so?", "chosen": said("Why so?", "a"), "rejected": said("Why so?", "b")},
        {"prompt": said([{"type": "text", "text": "Why so?"}]), "chosen": "a", "rejected": "b"},
    ],
)
def test_prompts_and_chat_messages(record):
    for content in as_lines(record), pd.DataFrame([record]).to_parquet():
        assert [(e.prompt, e.word) for e in read(content).edits] == [("Why so?", c) for c in "ab"]
        assert [e.edited for e in read(content, prompts=False).edits] == ["a", "b"]


def test_another_list_is_no_text():
    with pytest.raises(HumorJaxError, match=r"row 1: .*not of chat messages"):
        read(as_lines({"chosen": ["a", "b"], "rejected": "c"}))


def test_a_blank_row_and_a_huge_text_do_not_refuse_a_training_file():
    frame = pd.DataFrame({"key": [5, None, 7], "text": ["a", None, "b" * 100_001], "score": 2})
    rows = read(frame.to_parquet(), columns={"id": "key"})
    assert (rows.ids, rows.left_out) == (["5"], {"empty_text": ("",), "too_long": ("7",)})


def test_a_run_says_what_it_left_out_and_refuses_to_lose_most_rows():
    frame = column(*[1, -1] * 20, None, None, 1)
    frame.loc[42, "text"] = " "
    splits = load_splits(open_source(frame), DataConfig(), too_long=lambda edits: edits[:3])
    assert splits.left_out == {"ungraded": 2, "empty_text": 1, "too_long": 3}
    assert len(splits.train) + len(splits.dev) == 37
    assert re.fullmatch(
        r"The target is labels in the column label\..* 2 whose grade is empty, 1 whose text .*",
        splits.describe(),
    )
    with pytest.raises(HumorJaxError, match="More than half of the 43 rows"):
        load_splits(open_source(frame), DataConfig(), too_long=lambda edits: edits[:19])
