import json
import shutil

import numpy as np
import pytest

import humor_jax
from humor_jax.inference.calls import Calls
from humor_jax.solvers.stacking import combine, fit_weights
from tests.support import TRAIN, as_arguments, assert_close, small, stop_after

HEADLINE, EDITS = "Senate passes <budget/> bill", ["nap", "tax", "goose"]
RANDOM = np.random.default_rng(0)


def test_stacking_finds_the_weights_and_none_is_negative():
    grades = RANDOM.normal(size=(2000, 3))
    weights, bias = fit_weights(grades, grades @ [0.7, 0.2, -0.3] + 1, "stack")
    assert [*weights, bias] == pytest.approx([0.7, 0.2, 0, 1], abs=0.03)


def test_the_dev_figure_is_not_flattered_by_fitting_noise():
    noise = {str(i): [RANDOM.normal(size=len(TRAIN))] for i in range(60)}
    assert combine(noise, [TRAIN], "stack")["dev"]["rmse"] > TRAIN.grades.std()


def test_the_summary_says_what_each_member_adds():
    gold = TRAIN.grades[:, 0]
    members = {"right": [gold], "high": [gold + 0.1], "flat": [np.ones_like(gold)]}
    summary = combine(members, [TRAIN], "average")["members"]
    assert summary["high"]["alone"]["rmse"] == pytest.approx(0.1)
    assert summary["flat"]["without"]["rmse"] == pytest.approx(0.05, abs=1e-3)


@pytest.mark.parametrize("kind", ["safetensors", "stablehlo"])
def test_an_ensemble_is_its_members_sum_and_exports(runs, cli, tmp_path, kind):
    members = [runs("fast"), runs("duluth-roberta-finetune")]
    cli("ensemble", *members, "--out", tmp_path / "both", "--method", "average")
    cli("export", tmp_path / "both", tmp_path / "export", "--format", kind)
    shutil.rmtree(tmp_path / "both")
    expected = np.mean([humor_jax.load(run).score(HEADLINE, EDITS) for run in members], axis=0)
    assert_close(humor_jax.load(tmp_path / "export").score(HEADLINE, EDITS), expected)


@pytest.mark.slow
def test_members_on_one_frozen_encoder_share_its_pass(runs, cli, tmp_path, monkeypatch):
    members = [runs("duluth-roberta-frozen"), runs("fast"), runs("duluth-official")]
    cli("ensemble", *members, "--out", tmp_path / "all", "--method", "average")
    expected = np.mean([humor_jax.load(run).score(HEADLINE, EDITS) for run in members], axis=0)
    passes, encode = [], Calls.on_tokens
    monkeypatch.setattr(Calls, "on_tokens", lambda *a: passes.append(a) or encode(*a))
    assert_close(humor_jax.load(tmp_path / "all").score(HEADLINE, EDITS), expected)
    assert len(passes) == 1


@pytest.mark.slow
def test_an_ensemble_recipe_trains_resumes_and_combines(encoders, cli, tmp_path, monkeypatch):
    recipe, run = tmp_path / "mix.yaml", tmp_path / "run"
    recipe.write_text("members: {a: {extends: fast}, b: {extends: duluth-roberta-finetune}}")
    command = "train", recipe, "--out", run, *as_arguments(small("fast", encoders))
    stop_after(monkeypatch, 3)
    cli(*command, status=143)
    assert "has not finished" in cli("score", run, HEADLINE, "nap", status=2).err
    cli(*command)
    assert json.loads((run / "members/b/summary.json").read_text())["resumed_from"] == 3
    model = humor_jax.load(run)
    expected = model.summary["bias"] + sum(
        weight * humor_jax.load(run / "members" / name).score(HEADLINE, EDITS)
        for name, weight in model.summary["weights"].items()
    )
    assert_close(model.score(HEADLINE, EDITS), np.clip(expected, 0, 3))
