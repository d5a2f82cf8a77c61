import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax.data.sources import SAMPLE
from humor_jax.inference import scorers
from tests.support import assert_close

HEADLINE = "Senate passes <budget/> bill"
FRAME = pd.read_csv(SAMPLE / "train.csv")


@pytest.fixture
def model(runs):
    return humor_jax.load(runs("duluth-roberta-finetune"))


@pytest.mark.parametrize("recipe", ["duluth-roberta-frozen", "lmml-roberta", "lmml-bilstm"])
def test_a_rows_grade_does_not_depend_on_its_neighbours(runs, recipe, monkeypatch):
    model = humor_jax.load(runs(recipe))
    together = model.predict(FRAME).pred
    assert_close(model.score(FRAME.original[7], FRAME.edit[7])[0], together[7])
    monkeypatch.setattr(scorers, "CHUNK", 64)
    shuffled = FRAME.sample(frac=1, random_state=0)
    shuffled.loc[999] = [999, "~ " * 100 + "<long/>", "one", 0]
    assert_close(model.predict(shuffled).pred[FRAME.index].to_numpy(), together.to_numpy())


def test_rank_puts_the_funniest_first(model):
    edits = ["nap", "tax", "goose"]
    grades = dict(zip(edits, model.score([HEADLINE] * 3, edits).tolist(), strict=True))
    assert model.rank(HEADLINE, edits) == sorted(grades.items(), key=lambda item: -item[1])
    assert model.score([], []).shape == (0,)


def test_any_model_answers_pairs_and_a_tie_is_one(model):
    (best, _), (worst, _) = model.rank(HEADLINE, ["nap", "tax"])
    frame = pd.DataFrame(
        {"edit1": [best, worst, best], "edit2": [worst, best, best]}, index=[5, 6, 7]
    )
    answers = model.predict(frame.assign(original1=HEADLINE, original2=HEADLINE))
    assert answers.to_dict("index") == {
        i + 4: {"id": i, "pred": p} for i, p in enumerate([1, 2, 1], 1)
    }


@pytest.mark.parametrize(
    ("headlines", "edits", "message"),
    [
        ([HEADLINE] * 2, ["a"], "2 headlines but 1"),
        ("x", "a", "no span"),
        (HEADLINE, [np.nan], "text"),
    ],
)
def test_bad_arguments_name_their_cause(model, headlines, edits, message):
    with pytest.raises(humor_jax.HumorJaxError, match=message):
        model.score(headlines, edits)
