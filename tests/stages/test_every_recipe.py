import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax.config.recipes import load_recipe, names
from humor_jax.config.schema import Config
from humor_jax.data.sources import SAMPLE
from humor_jax.runs.stored import open_stored
from tests.support import DEV, assert_close, assert_identical, history, small, stop_after


def distinct_recipes():
    """One of each group of recipes that differ only in the transformer that they start from."""
    found = {}
    for name in sorted(names(), key=lambda name: "roberta" in name):  # Other tests train these too.
        if isinstance(config := load_recipe(name), Config):
            unread = {"description": True, "encoder": {"name"}, "data": {"sample"}}
            unread["train"] = {
                "epochs",
                "batch_size",
                "learning_rate",
                "shapes",
            }  # `small` sets them.
            found[config.model_dump_json(exclude=unread)] = name
    return list(found.values())


FRAME = pd.read_csv(SAMPLE / "dev.csv")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", distinct_recipes())
def test_train_resume_export_load_predict(recipe, runs, encoders, tmp_path, monkeypatch, cli):
    unbroken, run, overrides = runs(recipe), tmp_path / "run", small(recipe, encoders)
    by_gradient = not load_recipe(recipe).head_type.solved
    if by_gradient:
        losses = [line["loss"] for line in history(unbroken) if "loss" in line]
        assert np.mean(losses[5:]) < np.mean(losses[:5])
        stop_after(monkeypatch, 3)
        with pytest.raises(humor_jax.Interrupted):
            humor_jax.train(recipe, out=run, overrides=overrides)
    model = humor_jax.train(recipe, out=run, overrides=overrides)
    assert_identical(open_stored(run).params, open_stored(unbroken).params)

    as_trained = humor_jax.load(run, precision=model.summary["precision"])
    rmse = DEV.evaluate(as_trained.predict(FRAME).pred.to_numpy())["rmse"]
    assert rmse == pytest.approx(model.summary["dev"]["rmse"], abs=1e-5)
    grades = model.predict(FRAME).pred.to_numpy()
    cli("export", run, tmp_path / "export")
    assert_close(humor_jax.load(tmp_path / "export").predict(FRAME).pred.to_numpy(), grades)


@pytest.mark.slow
def test_best_trains_exports_and_gives_what_its_members_do(encoders, tmp_path, cli):
    lines, overrides = [], small("duluth-roberta-edit", encoders)
    model = humor_jax.train(
        "best", out=tmp_path / "run", overrides=overrides, callbacks=[lines.append]
    )
    assert {line["member"] for line in lines} == model.summary["weights"].keys()
    assert len(model.embed("a <b/>", ["c", "d"])) == 2
    expected = model.summary["bias"] + sum(
        weight * humor_jax.load(tmp_path / "run/members" / name).predict(FRAME).pred.to_numpy()
        for name, weight in model.summary["weights"].items()
    )
    cli("export", tmp_path / "run", tmp_path / "export")
    grades = humor_jax.load(tmp_path / "export").predict(FRAME).pred.to_numpy()
    assert_close(grades, np.clip(expected, 0, 3))


def test_the_adapted_encoder_is_a_folder_that_any_recipe_can_name(runs, encoders, tmp_path):
    run = runs("lmml-mlm")
    dev = [line["dev_masked_loss"] for line in history(run / "adapt") if "dev_masked_loss" in line]
    assert dev[1] < dev[0]
    overrides = small("fast", encoders, encoder__name=run / "adapted-encoder")
    summary = humor_jax.train("fast", out=tmp_path, overrides=overrides).summary
    original = humor_jax.load(runs("fast")).summary
    assert summary["encoder"]["fingerprint"] != original["encoder"]["fingerprint"]
