import pandas as pd
import pytest

from humor_jax import HumorJaxError
from humor_jax.suggestions.user_files import read_headlines, read_words

HEADLINES = ['Caf\u00e9 opens, "at last"', "Senate passes <budget/> bill"]
FRAME = pd.DataFrame({"id": [1, 2], "Headline": HEADLINES})
SAVED = {
    "lines.txt": lambda path: path.write_text("\n\n".join(HEADLINES), "utf-8"),
    "windows.txt": lambda path: path.write_bytes("\r\n".join(HEADLINES).encode("utf-16")),
    "headed": lambda path: path.write_text("\n".join(["Headlines", *HEADLINES]), "utf-8-sig"),
    "table.csv": lambda path: FRAME.to_csv(path, index=False),
    "table.txt": lambda path: FRAME.to_csv(path, index=False, sep="\t"),
    "bare.csv": lambda path: FRAME["Headline"].to_csv(path, index=False, header=False),
    "table.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "table.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("name", SAVED)
def test_headlines_are_read_however_they_were_saved(name, tmp_path):
    SAVED[name](tmp_path / name)
    assert read_headlines(tmp_path / name) == HEADLINES


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", " \n", "no headlines"),
        ("a.csv", "id,news\n1,Senate sits\n", "headline"),
        ("a.csv", '"Hello says mayor\nSenate sits\n', "do not pair up"),
    ],
)
def test_a_file_without_headlines_is_refused(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(HumorJaxError, match=message):
        read_headlines(tmp_path / name)


def test_a_first_headline_may_mention_a_column(tmp_path):
    headlines = ["Text, do not call, says mayor", "Senate sits, at last"]
    (tmp_path / "a.txt").write_text("\n".join(headlines))
    assert read_headlines(tmp_path / "a.txt") == headlines


def test_words_come_from_a_file_or_a_list(tmp_path):
    (tmp_path / "words").write_text("# Birds, mostly\ngoose, swan\n\n rubber  duck \n")
    assert read_words(tmp_path / "words", "words") == ["goose", "swan", "rubber duck"]
    assert read_words(iter(["goose", " "]), "words") == ["goose"]
    for bad, message in (
        ([], "no words"),
        ([1], "list of words"),
        (tmp_path / "x", "Could not read"),
    ):
        with pytest.raises(HumorJaxError, match=message):
            read_words(bad, "words")
