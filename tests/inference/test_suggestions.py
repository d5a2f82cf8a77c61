import json

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax.data.sources import SAMPLE
from humor_jax.inference.masked_words import MaskedWords
from humor_jax.inference.offensive import is_offensive
from humor_jax.inference.suggestions import places_in, propose, suggest
from tests.support import ROOT

PLAIN = "The council doesn't approve a new budget after late vote"


def by_length(edits):
    return np.array([len(edit.replacement) + len(edit.word) / 10 for edit in edits])


def test_content_words_are_the_places_unless_one_is_marked():
    assert [place.word for place in places_in(PLAIN)] == [
        "council",
        "approve",
        "new",
        "budget",
        "late",
        "vote",
    ]
    assert [place.word for place in places_in("The <new budget/> fails")] == ["new budget"]
    with pytest.raises(humor_jax.HumorJaxError, match="no word worth replacing"):
        places_in("It is to be")


def test_the_funniest_come_first_varied_in_word_and_place():
    words = [
        "murderers",
        "hedgehogs",
        "hedgehog",
        "through",
        "budgets",
        "walrus",
        "goose",
        "newt",
        "cat",
    ]
    places = places_in(PLAIN)
    found = suggest(places, [words] * len(places), by_length, 5, allow_offensive=False)
    assert [line["edit"] for line in found] == ["hedgehogs", "walrus", "goose", "newt", "cat"]
    spans = [line["original"] for line in found]
    assert max(map(spans.count, spans)) == 2
    (worst,) = suggest(places, [words] * len(places), by_length, 1, allow_offensive=True)
    assert worst["edit"] == "murderers"


def test_a_word_takes_the_headlines_case():
    for headline, expected in ("Senate Passes <Bill/>", "Cat"), ("Go see <Paris/> now", "cat"):
        assert suggest(places_in(headline), [["cat"]], by_length, 1, False)[0]["edit"] == expected


def test_the_filter_catches_inflections_and_spares_innocent_words():
    assert all(map(is_offensive, ["Porn", "rapes", "rapist", "raping", "killing", "penises"]))
    assert not any(map(is_offensive, ["grape", "class", "stable", "Virginia", "spicy", "tax"]))


def test_words_fit_as_transformers_says_and_training_words_lead(encoders):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    masked, places = MaskedWords(str(encoders["bert"])), places_in("city council approves budget")
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoders["bert"])
    model = transformers.AutoModelForMaskedLM.from_pretrained(encoders["bert"])
    found = masked.log_probabilities(places)
    for place, ours in zip(places, found, strict=True):
        ids = tokenizer(
            f"{place.before or 'News: '}[MASK]{place.after}", return_tensors="pt"
        ).input_ids
        with torch.no_grad():
            theirs = model(ids).logits[ids == tokenizer.mask_token_id][0].log_softmax(0).numpy()
        np.testing.assert_allclose(
            ours, theirs[tokenizer.convert_tokens_to_ids(masked.words)], atol=1e-4
        )
    funny = {word: float(number) for number, word in enumerate(masked.words[:75])}
    fitting = sorted(np.argsort(-found[0, :75])[:3], reverse=True)
    assert propose(places, funny, masked)[0][:3] == [masked.words[i] for i in fitting]


@pytest.mark.parametrize("name", ["fast", "v1/export", "v1/stablehlo"])
def test_suggestions_have_the_grades_that_scoring_gives(name, runs, encoders, cli):
    model = runs(name) if name == "fast" else ROOT / "tests/fixtures" / name
    command = "suggest", model, PLAIN, "--proposer", encoders["roberta"], "--top", 3, "--json"
    found = json.loads(cli(*command).out)
    grades = humor_jax.load(model).score(*([x[key] for x in found] for key in ("original", "edit")))
    assert [line["grade"] for line in found] == pytest.approx(
        sorted(grades, reverse=True), abs=1e-5
    )
    assert len({line["edit"] for line in found}) == 3


def test_offline_and_unfetched_it_uses_the_training_words(tmp_path, monkeypatch, cli):
    frame = pd.read_csv(SAMPLE / "train.csv").assign(edit="goose")
    humor_jax.train("baseline", data=frame, out=tmp_path / "run")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    printed = cli("suggest", tmp_path / "run", "Senate passes <budget/> bill")
    assert (
        "Senate passes [budget -> goose] bill" in printed.out
        and "whether they fit or not" in printed.err
    )
    assert "roberta-base" in cli("suggest", ROOT / "tests/fixtures/v1/export", PLAIN, status=2).err
