"""A model is fitted to its own target, remembers it, and is judged on it."""

import json

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.config.recipes import load_recipe
from humor_jax.data.rows import rows_from_frame
from humor_jax.runs.stored import open_stored
from humor_jax.stages.targets import for_rows
from tests.support import REAL_DATA, TRAIN, needs_data


def texts(first, count=60, **columns):
    frame = pd.DataFrame({"text": [f"joke {n}" for n in range(first, first + count)]})
    return frame.assign(**{name: np.resize(cells, count) for name, cells in columns.items()})


def rows(frame):
    return rows_from_frame(frame, "rows", graded=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A constant model of ratings from 1 to 5, in the column `label`."""
    folder = tmp_path_factory.mktemp("run")
    humor_jax.train("baseline", data=texts(0, label=[1, 2, 3, 4, 5]), out=folder)
    return folder


def test_a_model_is_judged_on_its_own_column(run):
    model, new = humor_jax.load(run), texts(100, label=[1, 5], score=[0, 400])
    (constant,) = model.score("any")
    assert model.evaluate(new)["rmse"] == pytest.approx(
        np.sqrt(np.mean((new.label - constant) ** 2))
    )
    with pytest.raises(HumorJaxError, match="no column label"):
        model.evaluate(new.drop(columns="label"))


@pytest.mark.parametrize(
    ("cells", "settings", "has_rmse"),
    [
        ([1, 3, 5], [], True),
        ([2, 3], ["--set=data.scale=[1,5]"], True),
        ([0, 50, 100], [], False),
        ([1, 3, 5], ["--set=data.scale=[0,10]"], False),
        ([0, 1], [], False),
        (["dull", "funny"], ["--set=data.positive=funny"], False),
    ],
)
def test_another_files_columns_have_an_rmse_only_on_the_same_scale(
    cells, settings, has_rmse, run, cli, tmp_path
):
    texts(100, stars=cells).to_csv(tmp_path / "a.tsv", sep="\t", header=False, index=False)
    names = "--set=data.header=[text,stars]", "--set=data.columns.grade=stars"
    figures = json.loads(cli("evaluate", run, tmp_path / "a.tsv", *names, *settings, "--json").out)
    assert {"spearman", "pearson"} <= figures.keys() and ("rmse" in figures) == has_rmse


def standardisation(train, **options):
    loss = for_rows(load_recipe("jokes-finetune"), train, **options).loss
    return loss.centre, loss.spread


def test_ratings_are_standardised_but_not_the_tasks_or_an_older_runs():
    wide = rows(texts(0, score=[20, 80]))
    assert standardisation(wide) == (50, 30)
    assert standardisation(rows(texts(0, score=[7]))) == (7, 1)
    assert standardisation(TRAIN) == standardisation(wide, began_in=3) == (0, 1)


def test_a_starting_model_on_the_same_scale_keeps_its_standardisation(run):
    start = open_stored(run)
    assert standardisation(rows(texts(0, score=[1, 5])), start=start) == (0, 1)
    assert standardisation(rows(texts(0, score=[20, 80])), start=start) == (50, 30)


@pytest.mark.parametrize("setting", [{"data.max_tokens": 9}, {"data.columns.prompt": "why"}])
def test_a_setting_for_texts_is_refused_with_edits(setting):
    with pytest.raises(HumorJaxError, match="holds edited headlines"):
        for_rows(load_recipe("fast", setting), TRAIN)


@needs_data
@pytest.mark.slow
def test_a_copy_of_the_tasks_data_is_recognised_when_only_part_of_dev_is_used(tmp_path):
    model = humor_jax.train("baseline", data=REAL_DATA, out=tmp_path, overrides={"data.limit": 64})
    assert (model.summary["data"]["kind"], model.summary["data"]["dev_rows"]) == ("humicroedit", 64)
