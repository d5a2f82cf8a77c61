import shutil

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.config.recipes import load_recipe
from humor_jax.data.sources import SAMPLE
from humor_jax.pretrained.base import Pretrained
from humor_jax.runs.checkpoints import Checkpoint
from humor_jax.runs.folder import RunFolder
from humor_jax.runs.stored import open_stored
from humor_jax.stages.recipe import train_recipe
from tests.support import ROOT

V1 = ROOT / "tests/fixtures/v1"


def claim(run, kind="run", step=None, recipe="lmml-mlm", overrides=None):
    """Hold the folder as training does, and stop at `step`, or before any."""
    with run.claim(load_recipe(recipe, overrides), kind, {}):
        if step is not None:
            run.checkpoints.write("best", Checkpoint(step, {"w": np.ones(1)}, {}))


@pytest.mark.parametrize("kind", ["run", "ensemble", "adaptation"])
@pytest.mark.parametrize("step", [None, 0])
def test_a_run_that_took_no_step_gives_way(tmp_path, kind, step):
    claim(RunFolder(tmp_path), kind, step)
    (tmp_path / "notes.txt").write_text("mine")
    humor_jax.train("baseline", data=SAMPLE, out=tmp_path)
    assert RunFolder(tmp_path).config == load_recipe("baseline")
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert len(list(tmp_path.glob("*.yaml"))) == 1


def test_giving_way_keeps_a_config_that_may_be_the_users(tmp_path):
    run = shutil.copytree(V1 / "run", tmp_path / "run", ignore=shutil.ignore_patterns("checkp*"))
    humor_jax.train("baseline", data=SAMPLE, out=run)
    (kept,) = run.glob("config.*.yaml")
    assert kept.read_text() == (V1 / "run/config.yaml").read_text()
    assert not list(run.glob("encoder/*"))


def test_a_run_that_took_a_step_does_not_give_way(tmp_path):
    claim(RunFolder(tmp_path), step=1)
    with pytest.raises(HumorJaxError, match=r"train\.seed is \d+ in the run, not 2"):
        claim(RunFolder(tmp_path), overrides={"train.seed": 2})


def test_resuming_takes_an_edited_config_but_no_damaged_tokenizer(tmp_path):
    run = RunFolder(shutil.copytree(V1 / "run", tmp_path / "run"))
    for note in "", "# Mine.\n":
        (run.path / "config.yaml").write_text(note + (V1 / "run/config.yaml").read_text())
        with run.claim(run.config, "run", {}):
            run.describe_encoder(Pretrained())
        assert open_stored(run.path).summary["best_step"] == 2
    (run.path / "encoder/tokenizer.json").write_text("{}")
    with pytest.raises(HumorJaxError, match=r"tokenizer\.json is damaged"):
        claim(run, recipe=V1 / "run/config.yaml")


def test_an_adaptation_stage_serves_a_corrected_head_and_no_other_seed(tmp_path):
    claim(RunFolder(tmp_path), "adaptation", step=1)
    claim(RunFolder(tmp_path), "adaptation", overrides={"head.dropout": 0.123})
    assert RunFolder(tmp_path).checkpoints.steps("best") == [1]
    with pytest.raises(HumorJaxError, match="different config"):
        claim(RunFolder(tmp_path), "adaptation", overrides={"train.seed": 2})


def test_an_ensemble_recipe_is_corrected_and_keeps_its_finished_member(tmp_path):
    recipe, out = tmp_path / "mix.yaml", tmp_path / "run"
    members = "members: {a: {extends: baseline}, b: {extends: %s}}"
    recipe.write_text(members % "fast, encoder: {name: ./mistyped}")
    with pytest.raises(HumorJaxError, match="mistyped"):
        humor_jax.train(recipe, data=SAMPLE, out=out)
    written = (out / "members/a/summary.json").stat().st_mtime_ns
    recipe.write_text(members % "baseline")
    assert list(humor_jax.train(recipe, data=SAMPLE, out=out).summary["weights"]) == ["a", "b"]
    assert (out / "members/a/summary.json").stat().st_mtime_ns == written


@pytest.mark.parametrize("name", ["export", "stablehlo", "ensemble"])
def test_an_export_has_no_checkpoint_but_never_gives_way(tmp_path, name):
    out = shutil.copytree(V1 / name, tmp_path / name)
    with pytest.raises(HumorJaxError, match="another kind of model"):
        claim(RunFolder(out), "ensemble")
    assert (out / "humor_jax.json").read_bytes() == (V1 / name / "humor_jax.json").read_bytes()


def test_a_run_without_its_weights_keeps_its_results(tmp_path):
    recipe = load_recipe("baseline", {"data.refit": True})
    summary = train_recipe(recipe, SAMPLE, tmp_path)
    RunFolder(tmp_path).discard_weights("It was not selected.")
    assert not list(tmp_path.rglob("checkpoints"))
    assert train_recipe(recipe, SAMPLE, tmp_path) == summary
    with pytest.raises(HumorJaxError, match=r"has no weights\. It was not selected"):
        open_stored(tmp_path / "selection")


def test_a_folder_that_is_being_trained_in_is_refused(tmp_path):
    held = RunFolder(tmp_path).claim(load_recipe("baseline"), "run", {})
    with held, pytest.raises(HumorJaxError, match="Another process is training"):
        humor_jax.train("baseline", data=SAMPLE, out=tmp_path)


def test_data_that_has_moved_is_asked_for(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("HUMOR_JAX_DATA", str(SAMPLE))
    data, run = shutil.copytree(V1 / "data", tmp_path / "data"), tmp_path / "run"
    humor_jax.train("baseline", data=data, out=run)
    assert str(data) in cli("evaluate", run).err
    cli("export", run, tmp_path / "export")
    cli("ensemble", run, run, "--out", tmp_path / "both", "--method", "average")
    moved = data.rename(tmp_path / "moved")
    assert f"{data}, which is no longer there. Pass --data" in cli("evaluate", run, status=2).err
    for model in "export", "both":
        assert "own data" in cli("evaluate", tmp_path / model, status=2).err
    cli("evaluate", run, "--data", moved)


def test_a_run_from_frames_is_not_given_a_folder_of_that_name(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLE, "frames")
    humor_jax.train("baseline", data=pd.read_csv(SAMPLE / "train.csv"), out="run")
    assert "frames, which it does not keep. Pass --data" in cli("evaluate", "run", status=2).err


def test_an_export_says_which_data_stands_in(runs, tmp_path, cli):
    cli("ensemble", runs("baseline"), "--out", tmp_path, "--method", "average")
    assert f"{SAMPLE} is used" in cli("evaluate", tmp_path).err
