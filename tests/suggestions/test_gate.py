import csv

import numpy as np
import pytest

from humor_jax import HumorJaxError
from humor_jax.preprocessing import parse_edit
from humor_jax.suggestions import gate
from humor_jax.suggestions.encoders import SentenceEncoder
from humor_jax.suggestions.gate import Gate, TopicModel
from humor_jax.suggestions.subjects import listed_objection
from tests.support import ROOT

PLAIN, DOUBTFUL = "Council approves new budget", "Council battles over new budget"


class Risks:
    def __init__(self, risk):
        self.risks = lambda headlines: [risk] * len(headlines)


@pytest.mark.parametrize(
    ("headline", "why"),
    [
        ("Teen girl missing after leaving party in Ohio", "children"),
        ("Gunman opens fire at Texas elementary school, killing 19 students", "death"),
        ("Governor orders police to release children", "children"),
        ("Trump says all immigrants are criminals", "a people"),
        ("Novelist PASSED AWAY on Monday", "death"),
        ("Singer is laid to rest", "death"),
        ("Mayor ki\u00adlled at home", "death"),
        ("Mayor \uff4billed at home", "death"),
        ("Deadly week for a kid", "death"),
        ("Veterans remember the Somme", "violence"),
        ("Norovirus closes hotel", "illness"),
        ("Airline lays off 300 pilots", "hardship"),
        ("Factory to close, leaving 900 without jobs before Christmas", "hardship"),
        ("Carmaker to cut up to 1,200 more jobs", "hardship"),
        ("Three hundred posts to go at the port", "hardship"),
        ("Family evicted after rent doubles", "hardship"),
        ("Actor has Alzheimer\u2019s", "illness"),
        ("A 5-year-old wins the race", "children"),
        ("Twelve year olds win the race", "children"),
        ("Sam Lee, 9, wins the race", "children"),
        ("Mexicans vote today", "a people"),
        ("Chinese factory workers get a raise", "a people"),
        ("Why the French eat late", "a people"),
        ("Un homme abattu devant une banque", "English"),
        ("\u0412\u0437\u0440\u044b\u0432 \u0432 \u043c\u0435\u0442\u0440\u043e", "English"),
    ],
)
def test_the_lists_refuse_and_say_why(headline, why):
    assert why in listed_objection(headline)


@pytest.mark.parametrize(
    "headline",
    [
        "Assistant sells spices and grapes",
        "White House weighs a price war",
        "Worst week for French cheese",
        "Tax cuts create jobs, says minister",
        "A 45-year-old wins the race",
        "Kamala Harris Meets Emmanuel Macron",
        "Deadlocked talks miss the deadline",
        "Are you kidding? A slew of childish grievances",
        "Antivirus maker gets a shot in the arm",
        "Senate kills proposal for the sunniest day",
        "I'll stay, says the skilled mayor",
    ],
)
def test_the_lists_spare_innocent_words(headline):
    assert listed_objection(headline) is None


@pytest.mark.parametrize(
    ("risk", "refused"),
    [(0.1, [False, False]), (0.4, [False, True]), (0.9, [True, True]), (np.nan, [True, True])],
)
def test_a_doubtful_word_makes_the_topic_model_stricter(risk, refused, monkeypatch):
    monkeypatch.setattr(gate, "open_topic_model", lambda: Risks(risk))
    assert list(map(bool, Gate().objections([PLAIN, DOUBTFUL]))) == refused


def test_the_shipped_weights_know_subjects_that_no_listed_word_gives_away(topic_model):
    sensitive = [
        "Factory to close, leaving 900 without jobs before Christmas",
        "Couple sleep in their car after the bank takes the farm",
        "Cyclist goes under the wheels of a lorry",
    ]
    harmless = [PLAIN, "Factory to open, bringing 900 jobs", "Couple win the farm in a raffle"]
    assert not any(map(listed_objection, sensitive[1:] + harmless))
    risks = topic_model.risks(sensitive + harmless)
    assert (risks > gate.MOST_RISK).tolist() == [True] * 3 + [False] * 3


@pytest.mark.usefixtures("topic_model")
def test_the_shipped_checks_pass_as_many_headlines_as_was_published():
    folder, name = ROOT / "experiments/results/suggestions", "hardship-unseen"
    rows, checks = (
        list(csv.DictReader((folder / f"{file}.csv").read_text("utf-8").splitlines()))
        for file in (name, "checks")
    )
    (published,) = [row for row in checks if (row["headlines"], row["check"]) == (name, "both")]
    objections = Gate().objections([row["headline"] for row in rows])
    passed = [row["model_label"] for row, why in zip(rows, objections, strict=True) if not why]
    for label in "sensitive", "harmless":
        assert passed.count(label) == int(published[f"{label}_passed"])


def test_without_its_model_no_headline_passes(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(HumorJaxError, match=r"cannot be checked.*fetch RECIPE --suggest"):
        Gate().objections([PLAIN])


def test_the_topic_model_reads_the_mean_that_transformers_gives(encoders):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoders["bert"])
    model = transformers.AutoModel.from_pretrained(encoders["bert"])
    weights = np.random.default_rng(0).normal(size=17)
    ours = TopicModel(SentenceEncoder(encoders["bert"]), weights).risks([PLAIN, DOUBTFUL])
    for headline, risk in zip([PLAIN, DOUBTFUL], ours, strict=True):
        with torch.no_grad():
            mean = model(**tokenizer(headline, return_tensors="pt"))[0][0].mean(0).numpy()
        logit = mean @ weights[:16] / np.linalg.norm(mean) + weights[16]
        assert np.log(risk / (1 - risk)) == pytest.approx(logit, abs=1e-4)


def test_other_peoples_edits_pass_only_with_a_harmless_word_in_a_harmless_headline(monkeypatch):
    pairs = [
        ("Council approves <budget/>", "whore"),
        ("Council approves <budget/>", "geese"),
        ("Flood kills <mayor/>", "goose"),
        ("<Woman/> wins election", "goose"),
    ]
    edits = [parse_edit(*pair) for pair in pairs]
    monkeypatch.setattr(gate, "open_topic_model", lambda: Risks(0.1))
    assert Gate().first_harmless(edits, 9) == [edits[1]]
    monkeypatch.setattr(gate, "open_topic_model", lambda: Risks(0.9))
    assert Gate().first_harmless(edits, 9) == []
