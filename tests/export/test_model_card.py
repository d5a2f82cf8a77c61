import re
from dataclasses import replace

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from humor_jax.config.schema import DataConfig
from humor_jax.export.model_card import model_card
from humor_jax.export.portable import portable
from humor_jax.runs.stored import StoredEnsemble, open_stored
from tests.export.models import random_model

ON_HUB = {"name": "FacebookAI/roberta-base", "revision": "a" * 40, "fingerprint": ""}


def card_of(stored, **summary):
    return ModelCard(model_card(portable(replace(stored, summary=stored.summary | summary))))


def test_a_card_states_what_was_used_and_none_of_the_recipes_claims(runs):
    stored = open_stored(runs("fast"))
    assert "description: Kernel" in (runs("fast") / "config.yaml").read_text()
    assert stored.config.data.funlines
    card = card_of(stored)
    assert "description:" not in card.text and "Humicroedit" not in card.text
    assert "Encoder: `roberta`" in card.text and "Training rows: 160." in card.text
    assert "funlines: false" in card.text and "learning_rate" not in card.text
    assert card.data.base_model is None  # The hub would refuse a folder's name.


@pytest.mark.parametrize(
    ("data", "sentence"),
    [
        ({}, "Grades an edited English news headline from 0 (not funny) to 3 (funny)."),
        (
            {"whole_texts": True, "columns": {"grade": "offense"}, "scale": [0, 5]},
            "the rating that a text would have in the column `offense` of its training data, "
            "from 0 to 5.",
        ),
        ({"columns": {"grade": "offense"}}, "news headline would have in the column `offense`"),
        ({"whole_texts": True}, "the rating that a text would have in its training data."),
        (
            {"whole_texts": True, "target": "label", "positive": "pun", "columns": {"grade": "y"}},
            "the probability that a text would have the label `pun` in the column `y`",
        ),
        ({"whole_texts": True, "target": "preference"}, "Gives a text a score that only ranks it"),
    ],
)
def test_a_card_says_what_the_model_predicts(data, sentence):
    card = model_card(random_model("bert", views__feature="edit", data=data))
    assert sentence in card
    assert bool(re.search("funn", card, re.I)) == (not data)


@pytest.mark.parametrize(
    ("counted", "setting", "credits"),
    [
        ({"funlines_rows": 7}, ["true"], True),
        ({"funlines_rows": 0}, ["false"], False),
        ({}, [], True),
    ],
)
def test_a_card_claims_funlines_only_if_it_was_trained_on(runs, counted, setting, credits):
    card = card_of(open_stored(runs("fast")), data={"kind": "humicroedit", **counted})
    assert re.findall(r"funlines: (\w+)", card.text) == setting
    assert ("Kautz" in card.text) == credits and "Gamon" in card.text


def test_a_students_card_names_its_teacher_without_any_path():
    distill = {"teacher": "alice/runs/big", "texts": "alice/jokes.csv"}
    on_hub = f"FacebookAI/roberta-base at {'a' * 40}"
    facts = {
        "teacher": "alice/runs/big",
        "teacher_encoders": [on_hub, "alice/bert"],
        "extra_rows": 1200,
        "validated_on": "teacher",
    }
    student = random_model("bert", distill=distill)
    card = card_of(student, distill=facts)
    assert f"from the model `big`, which is built on `{on_hub}`, `bert`." in card.text
    assert "1,200 more" in card.text and "agrees with its teacher" in card.text
    assert not card.data.eval_results and "alice" not in card.text
    assert "alice" not in str(portable(replace(student, summary={"distill": facts})).summary)


def test_the_hub_can_read_a_cards_metadata(runs):
    stored = open_stored(runs("fast"))
    card = card_of(stored, encoder=ON_HUB, data={"kind": "humicroedit"})
    assert (card.data.library_name, card.data.pipeline_tag) == ("humor-jax", "text-classification")
    assert card.data.base_model == "FacebookAI/roberta-base"
    assert card.data.datasets == ["SemEvalWorkshop/humicroedit"]
    results = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert results["rmse"] == pytest.approx(stored.summary["dev"]["rmse"], abs=1e-4)
    assert card.text.index("humor_jax.load") < card.text.index("`pipeline`")

    int8 = {"edits": 40, "rmse_before": 0.5, "rmse": 0.502, "largest_change": 0.1}
    assert [result.metric_value for result in card_of(stored, int8=int8).data.eval_results] == [
        0.502
    ]
    assert not card_of(stored, refit={"rows": 200}).data.eval_results


@pytest.mark.parametrize(
    "text",
    [
        "x\n```\n# Big\n<script>alert(1)</script>\n````\n[a](http://b)",
        "`<img src=x>` ``*a*``",
        "a|<b>b</b> \\|<i>c</i> {recipe}",
    ],
)
def test_a_users_text_stays_text_in_a_card(runs, text):
    def markup(text):
        stored = open_stored(runs("baseline"))
        encoder = stored.summary["encoder"] | {"name": text}
        data = DataConfig(columns={"grade": text, "edit": text}, target="label", positive=text)
        config = stored.config.model_copy(update={"description": text, "data": data})
        stored = replace(stored, config=config, summary=stored.summary | {"encoder": encoder})
        both = StoredEnsemble({text: stored}, {text: 0.25}, 0, stored.summary)
        page = MarkdownIt().enable("table").render(model_card(stored) + model_card(both))
        assert "<td>0.250</td>" in page
        return re.findall("<[^>]*>", page)

    assert markup(text) == markup("plain")
