"""Scoring with a model of whole texts: prompts, long texts, and files of edits."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax.api.inputs import parse_texts
from humor_jax.data.sources import SAMPLE
from humor_jax.preprocessing import parse_text
from tests.support import DEV, assert_close, small

PROMPTS = ["the mayor wants", "the council has", "the city bans", "a vote for"]
TEXTS = [
    f"{a} {b}" for a, b in product(["a new", "the old", "no"], ["tax", "goose", "bill", "nap"])
]
FRAME = pd.DataFrame(product(PROMPTS, TEXTS), columns=["prompt", "text"])
FRAME["score"] = np.random.default_rng(0).uniform(1, 5, len(FRAME)).round(2)
MAX_TOKENS = 24


@pytest.fixture(scope="module")
def run(encoders, tmp_path_factory):
    out = tmp_path_factory.mktemp("prompts") / "run"
    overrides = small("jokes", encoders, data__max_tokens=MAX_TOKENS)
    overrides |= {"kernel.widths": [2], "kernel.ridges": [0.3]}
    humor_jax.train(
        "jokes", data={"train": FRAME[:36], "dev": FRAME[36:]}, out=out, overrides=overrides
    )
    return out


@pytest.fixture(scope="module")
def model(run):
    return humor_jax.load(run)


def test_prompts_are_read_as_a_files_prompt_column_is(model):
    expected = model.predict(FRAME).pred.to_numpy()
    assert_close(model.score(FRAME.text, prompts=FRAME.prompt), expected)
    first, second = expected.reshape(len(PROMPTS), -1)[:2]
    assert np.abs(first - second).max() > 1e-3
    ranked = model.rank(TEXTS, prompts=PROMPTS[1])
    assert [text for text, _ in ranked] == [TEXTS[i] for i in np.argsort(-second)]
    one, other = model.embed(["no tax"] * 2, prompts=PROMPTS[:2])
    assert not np.allclose(one, other)


def test_the_command_takes_one_prompt_and_speaks_of_texts(model, run, cli):
    command = "score", run, *TEXTS[:2], "--prompt", PROMPTS[0]
    lines = json.loads(cli(*command, "--json").out)
    assert [(line["prompt"], line["text"]) for line in lines] == [
        (PROMPTS[0], t) for t in TEXTS[:2]
    ]
    expected = model.score(TEXTS[:2], prompts=PROMPTS[0])
    assert [line["grade"] for line in lines] == pytest.approx(expected, abs=1e-5)
    printed = cli(*command, "--explain", "--allow-offensive").out
    assert "of the training texts" in printed and "edit" not in printed


def test_an_explanation_keeps_the_prompt_and_drops_each_word_of_the_text(model):
    (line,) = model.explain("no goose", prompts=PROMPTS[0], allow_offensive=True)
    expected = line["grade"] - model.score(["goose", "no"], prompts=PROMPTS[0])
    assert [word["word"] for word in line["words"]] == ["no", "goose"]
    assert [word["effect"] for word in line["words"]] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        (["a"] * 3, "3 prompts but 2 texts"),
        (["a", None], "Text 2: expected text, not None"),
        (7, "prompts must be text"),
    ],
)
def test_bad_prompts_name_their_cause(model, prompts, message):
    with pytest.raises(humor_jax.HumorJaxError, match=message):
        model.score(TEXTS[:2], prompts=prompts)


def test_a_warning_says_when_prompts_are_missing_or_not_read(model, capsys):
    model.score(TEXTS[0])
    assert "No prompt was given" in capsys.readouterr().err
    assert parse_texts(TEXTS[0], PROMPTS[0], reads_prompts=False) == [parse_text(TEXTS[0])]
    assert "The prompts are not read" in capsys.readouterr().err


def test_only_the_end_of_a_long_text_decides_its_grade(model):
    end = "a new tax " * MAX_TOKENS
    first, second, other = model.score(["goose " * 900 + end, "bill " * 700 + end, end + "no nap"])
    assert first == pytest.approx(second, abs=1e-6) and first != pytest.approx(other, abs=1e-4)
    (line,) = model.explain("goose " * 900, allow_offensive=True)
    assert len(line["words"]) == MAX_TOKENS


def test_a_file_of_edits_is_graded_by_its_edited_headlines(model):
    frame = pd.read_csv(SAMPLE / "dev.csv")
    expected = model.score([edit.edited for edit in DEV.edits])
    assert_close(model.predict(frame).pred.to_numpy(), expected)
    metrics = model.evaluate(frame)
    assert metrics["pearson"] == pytest.approx(
        np.corrcoef(expected, frame.meanGrade)[0, 1], abs=1e-4
    )
    assert "rmse" not in metrics
