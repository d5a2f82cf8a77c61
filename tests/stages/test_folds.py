"""`data.folds` and `data.refit`."""

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.data.folds import Folds
from humor_jax.data.sources import SAMPLE
from humor_jax.runs.stored import open_stored
from tests.support import (
    DEV,
    GOLDEN,
    TRAIN,
    assert_close,
    assert_identical,
    history,
    small,
    stop_after,
)

FRAMES = {s: pd.read_csv(SAMPLE / f"{s}.csv", dtype={"id": str}) for s in ("train", "dev")}
BOTH = {"train": pd.concat(FRAMES.values()), "dev": FRAMES["dev"].assign(edit="other")}
FROZEN = "duluth-roberta-frozen"


def out_of_fold(run):
    return pd.read_csv(run / "out-of-fold.csv", dtype={"id": str})


def test_a_headline_is_in_one_fold_and_funlines_leaves_with_it():
    plain, mixed = Folds.of(TRAIN, 4), Folds.of(TRAIN.joined(TRAIN.take([5]).joined(DEV), 1), 4)
    assert set(plain.of_edits) == {1, 2, 3, 4}
    assert (pd.Series(plain.of_edits).groupby(TRAIN.headlines()).nunique() == 1).all()
    assert mixed.of_edits.tolist() == [*plain.of_edits, plain.of_edits[5], *[0] * len(DEV)]
    grades = np.linspace(0, 3, len(mixed.numbers))
    assert mixed.report(grades) == plain.report(grades[: len(TRAIN)])


def test_the_baselines_folds_by_hand(tmp_path, cli):
    printed = cli("train", "baseline", "--data", SAMPLE, "--out", tmp_path, "--set", "data.folds=3")
    table = out_of_fold(tmp_path)
    assert table.id.tolist() == TRAIN.ids
    errors = []
    for fold, own in table.groupby("fold"):
        others = table.meanGrade[table.fold != fold].mean()
        assert own.pred.to_numpy() == pytest.approx(others, abs=1e-5)
        errors.append(np.sqrt(np.square(own.meanGrade - others).mean()))
    pooled = np.sqrt(np.square(table.meanGrade - table.pred).mean())
    assert f"rmse {pooled:.4f} (spread {np.std(errors, ddof=1):.4f})" in printed.err


def test_more_folds_than_headlines_are_refused(tmp_path):
    with pytest.raises(HumorJaxError, match=r"data.folds is 900, but .* headlines"):
        humor_jax.train("baseline", data=SAMPLE, out=tmp_path, overrides={"data.folds": 900})


@pytest.mark.slow
def test_each_fold_of_a_trained_head_is_a_run_without_its_rows(
    runs, encoders, tmp_path, monkeypatch
):
    overrides, lines = small(FROZEN, encoders, data__folds=2), []
    stop_after(monkeypatch, 2)
    with pytest.raises(humor_jax.Interrupted):
        humor_jax.train(FROZEN, out=tmp_path / "run", overrides=overrides)
    monkeypatch.undo()
    humor_jax.train(FROZEN, out=tmp_path / "run", overrides=overrides, callbacks=[lines.append])
    assert {line.get("stage") for line in lines} == {"folds/1", "folds/2", None}
    assert_identical(open_stored(tmp_path / "run").params, open_stored(runs(FROZEN)).params)

    table = out_of_fold(tmp_path / "run")
    out = table.fold == 1
    data = FRAMES | {"train": FRAMES["train"][~out]}
    alone = humor_jax.train(
        FROZEN, data=data, out=tmp_path / "1", overrides=small(FROZEN, encoders)
    )
    assert_close(
        table.pred[out].to_numpy(), alone.predict(FRAMES["train"][out]).pred.to_numpy(), 1e-4
    )


def test_a_refit_stops_as_far_along_as_dev_chose_and_logs_no_dev_figure(encoders, tmp_path):
    overrides = small(FROZEN, encoders, data__refit=True, train__epochs=6, train__learning_rate=0.1)
    summary = humor_jax.train(FROZEN, out=tmp_path, overrides=overrides).summary
    selection = humor_jax.load(tmp_path / "selection").summary
    assert selection["best_step"] < selection["steps"]
    whole = 6 * -(-(len(TRAIN) + len(DEV)) // 32)
    assert summary["steps"] == round(whole * selection["best_step"] / selection["steps"])
    assert summary["best_step"] == summary["steps"]
    assert summary["data"]["train_rows"] == len(TRAIN) + len(DEV)
    assert summary["dev"] == selection["dev"]
    assert not any(key.startswith("dev") for line in history(tmp_path) for key in line)


@pytest.fixture(scope="module")
def stack(encoders, tmp_path_factory):
    out = tmp_path_factory.mktemp("stack")
    overrides = {"data.folds": 4, "data.sample": True, "train.devices": 1}
    overrides["train.precision"] = "float32"
    overrides["members.large.encoder.name"] = encoders["roberta"]
    overrides["members.causal.encoder.name"] = GOLDEN / "llama"
    humor_jax.train("best-xl", out=out, overrides=overrides)
    return out


@pytest.mark.slow
def test_a_refitted_kernel_is_the_chosen_one_on_both_splits(stack, tmp_path):
    refitted = open_stored(stack / "members/causal")
    best = min(refitted.summary["trials"], key=lambda trial: trial["rmse"])
    overrides = {"data.refit": False, "data.folds": None, "kernel.ridges": [best["ridge"]]}
    recipe = stack / "members/causal/config.yaml"
    humor_jax.train(recipe, data=BOTH, out=tmp_path, overrides=overrides)
    assert_close(refitted.params, open_stored(tmp_path).params)


def test_a_stack_weighs_out_of_fold_grades_and_reports_dev_from_before_the_refit(stack):
    from scipy.optimize import lsq_linear

    summary = humor_jax.load(stack).summary
    chosen = [stack / "members" / name / "selection" for name in summary["weights"]]
    tables = [out_of_fold(run) for run in chosen]
    columns = np.stack([*(table.pred for table in tables), np.ones(len(TRAIN))], axis=1)
    fit = lsq_linear(columns, tables[0].meanGrade, ([0, 0, -np.inf], np.inf), "bvls").x
    assert [*summary["weights"].values(), summary["bias"]] == pytest.approx(fit, abs=1e-4)
    dev = [humor_jax.load(run).predict(FRAMES["dev"]).pred for run in chosen]
    expected = DEV.evaluate(fit[:2] @ np.array(dev) + fit[2])["rmse"]
    assert summary["dev"]["rmse"] == pytest.approx(expected, abs=1e-4)


def test_a_refitted_model_is_never_measured_on_dev(stack, tmp_path, cli):
    cli("export", stack / "members/large", tmp_path / "export")
    assert "before a refit" in (tmp_path / "export/README.md").read_text()
    for command in (
        ("evaluate", stack),
        ("evaluate", tmp_path / "export", SAMPLE / "dev.csv"),
        ("report", stack, "-o", tmp_path / "report.json"),
        ("export", stack, tmp_path / "again", "--calibrate"),
        ("ensemble", tmp_path / "export", "--out", tmp_path / "ensemble", "--data", SAMPLE),
    ):
        assert "refitted on every row" in cli(*command, status=2).err
    with pytest.raises(HumorJaxError, match="refitted on every row"):
        humor_jax.load(stack).evaluate(FRAMES["dev"])


def test_pairs_get_an_out_of_fold_grade_for_each_edit(pairs, encoders, tmp_path):
    overrides = small("fast", encoders, data__subtask=2, data__folds=3, data__refit=True)
    summary = humor_jax.train("fast", data=pairs, out=tmp_path / "run", overrides=overrides).summary
    table = out_of_fold(tmp_path / "run/selection")
    assert table.meanGrade.tolist() == pytest.approx(TRAIN.grades.ravel())
    pooled = np.square(table.pred - table.meanGrade).mean() ** 0.5
    assert summary["folds"]["mean"]["rmse"] == pytest.approx(pooled, abs=1e-5)
    assert "accuracy" in summary["folds"]["spread"]
