import json

import pandas as pd
import pytest

import humor_jax
from humor_jax.data.sources import SAMPLE
from humor_jax.suggestions import gate
from humor_jax.suggestions.subjects import listed_objection
from humor_jax.suggestions.vocabulary import is_harmless
from humor_jax.suggestions.word_lists import sections
from tests.support import ROOT

PLAIN = "The council doesn't approve the new budget after late vote"
GRIM = "Gunman opens fire at school"

pytestmark = pytest.mark.usefixtures("topic_model")


@pytest.fixture(scope="module")
def rude(tmp_path_factory):
    """A model of which every other training edit is a word that is not harmless."""
    frame, out = pd.read_csv(SAMPLE / "train.csv"), tmp_path_factory.mktemp("rude") / "run"
    frame["edit"] = ["whore" if row % 2 else "goose" for row in range(len(frame))]
    frame["meanGrade"] = [3.0 if row % 2 else 0.0 for row in range(len(frame))]
    humor_jax.train("baseline", data=frame[["id", "original", "edit", "meanGrade"]], out=out)
    return out


@pytest.mark.parametrize("name", ["fast", "v1/export"])
def test_suggestions_have_the_grades_that_scoring_gives(name, runs, encoders, cli):
    model = runs(name) if name == "fast" else ROOT / "tests/fixtures" / name
    command = "suggest", model, PLAIN, "--proposer", encoders["roberta"], "--top", 3, "--json"
    found = json.loads(cli(*command).out)
    grades = humor_jax.load(model).score(*([x[key] for x in found] for key in ("original", "edit")))
    assert [line["grade"] for line in found] == pytest.approx(sorted(grades)[::-1], abs=1e-5)
    assert len({line["edit"] for line in found}) == 3


def test_the_topic_model_stops_a_headline_that_the_lists_pass(rude, encoders):
    headline = "Roofer loses his footing three storeys up"
    assert listed_objection(headline) is None
    with pytest.raises(humor_jax.HumorJaxError, match="may be about"):
        humor_jax.load(rude).suggest(headline, proposer=encoders["roberta"])


def test_allow_offensive_lifts_the_checks_of_headlines_and_words(rude, encoders):
    model, options = humor_jax.load(rude), {"proposer": encoders["roberta"]}
    for headline, why in (
        (GRIM, "violence"),
        ("Local <woman/> wins", "person"),
        ("Why not now", "no word"),
    ):
        with pytest.raises(humor_jax.HumorJaxError, match=why):
            model.suggest(headline, **options)
    assert len(model.suggest(GRIM, allow_offensive=True, **options)) == 5
    found = model.suggest("Senate passes the <budget/>", 100, **options)
    assert len(found) == 100 and all(is_harmless(line["edit"]) for line in found)
    blocked = [word for own in sections("harmless.txt").values() for word in own]
    (line,) = model.suggest("See the <budget/>", allow_offensive=True, block=blocked, **options)
    assert line["edit"] == "whore"


def test_a_file_gives_each_headline_its_edits_or_its_reason(rude, encoders, cli, tmp_path):
    files = {"file": [PLAIN, GRIM, "<a/> <b/>", "Senate passes the <budget/>"]}
    files |= {"words": ["goose", "swan"], "block": ["swans"]}
    command = ["suggest", rude, "--proposer", encoders["roberta"]]
    for option, lines in files.items():
        (tmp_path / option).write_text("\n".join(lines))
        command += [f"--{option}", tmp_path / option]
    printed = cli(*command)
    assert printed.out.splitlines()[1].endswith("\tSenate passes the [budget -> goose]")
    assert "violence" in printed.err and "2 spans" in printed.err
    answers = json.loads(cli(*command, "--json").out)
    assert [answer["headline"] for answer in answers] == files["file"]
    assert [len(answer["suggestions"]) for answer in answers] == [1, 0, 0, 1]
    assert [bool(answer["refused"]) for answer in answers] == [False, True, True, False]
    assert "--file" in cli("suggest", rude, tmp_path / "file", status=2).err
    assert "--file" in cli("suggest", rude, status=2).err


def test_explain_shows_only_training_edits_that_pass_the_checks(rude, monkeypatch, caplog):
    def nearest(**options):
        (line,) = humor_jax.load(rude).explain("Senate passes <budget/> bill", "whores", **options)
        return {other["edit"] for other in line["nearest"]}

    assert nearest() == {"goose"} and nearest(allow_offensive=True) == {"whore"}

    def unavailable():
        raise humor_jax.HumorJaxError("The hub cannot be reached.")

    monkeypatch.setattr(gate, "open_topic_model", unavailable)
    assert nearest() == set() and "No training edits are shown" in caplog.text
