"""Reports and ensembles of models that predict different things."""

import base64
import re

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.analysis.plots import learning_curve
from humor_jax.analysis.statistics import bootstrap
from humor_jax.config.recipes import load_recipe
from humor_jax.data.sources import SAMPLE

COLUMNS = "is_humor", "humor_rating", "humor_controversy", "offense_rating"


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(bootstrap, "__defaults__", (10,))


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """A sweep with a row for each of four columns, as HaHackathon has them, and one row again."""
    folder, random = tmp_path_factory.mktemp("targets"), np.random.default_rng(0)
    for split in "train", "dev", "test":
        is_humor = random.integers(0, 2, 60)
        frame = {
            "text": [f"{split} joke {i}" for i in range(60)],
            "is_humor": is_humor,
            "humor_rating": np.where(is_humor, random.normal(3, 0.5, 60), np.nan),
            "humor_controversy": np.where(is_humor, random.integers(0, 2, 60), np.nan),
            "offense_rating": random.normal(1, 0.5, 60),
        }
        pd.DataFrame(frame).to_csv(folder / f"{split}.csv", index=False)
    rows = {**{column: column for column in COLUMNS}, "again": "humor_rating"}
    (folder / "grid.yaml").write_text(
        "recipes:\n"
        + "".join(
            f"- {{name: {name}, recipe: baseline, set: {{data.columns.grade: {column}}}}}\n"
            for name, column in rows.items()
        )
    )
    humor_jax.sweep(folder / "grid.yaml", out=folder / "out", data=folder, workers=1)
    return folder / "out"


def run_of(sweep, row):
    (summary,) = (sweep / row).rglob("summary.json")
    return summary.parent


def test_each_row_is_judged_on_its_own_column_and_compared_only_within_it(sweep):
    found = humor_jax.report(sweep)
    train, dev = (pd.read_csv(sweep.parent / f"{split}.csv") for split in ("train", "dev"))
    for column, target in zip(COLUMNS, found["targets"], strict=True):
        (subtask,), gold, guess = target["subtasks"], dev[column].dropna(), train[column].mean()
        metric, expected = "rmse", np.sqrt(np.mean((gold - guess) ** 2))
        if not column.endswith("rating"):
            metric, expected = "log_loss", -np.log(np.where(gold, guess, 1 - guess)).mean()
        assert column in target["name"] and subtask["rows"] == len(gold)
        for system in column, target["baseline"]:
            value = found["subtasks"][0]["metrics"][system][metric]["value"]
            assert value == pytest.approx(expected, abs=0.005)
    pairs = [{pair["ahead"], pair["behind"]} for pair in found["subtasks"][0]["comparisons"]]
    between_models = [pair for pair in pairs if pair <= found["models"].keys()]
    assert between_models == [{"humor_rating", "again"}]


def test_the_table_has_a_block_for_each_target(sweep, cli):
    printed = cli("report", sweep, "--table", "--only", "is_*", "--only", "off*", "-o", "-").out
    headings, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in printed.splitlines()
        if line.startswith("|")
    )
    assert headings == ["Target", "System", "RMSE", "Log loss", "F1", "Accuracy"]
    assert [row[1] for row in rows] == ["is_humor", "(baseline)", "offense_rating", "(baseline)"]
    assert [bool(row[2]) for row in rows] == [False, False, True, True]


def test_a_report_on_texts_speaks_of_texts_and_of_labels(sweep, tmp_path):
    humor_jax.report(sweep, out=tmp_path / "all.html")
    page = (tmp_path / "all.html").read_text("utf-8")
    words = re.sub('base64,([^"]*)', lambda svg: base64.b64decode(svg[1]).decode(), page)
    assert "80% of texts" in words and not re.search(r"(?i)\b(edit|headline|judge)s?\b", words)
    humor_jax.report(sweep, only="is_humor", out=tmp_path / "labels.md")
    page = (tmp_path / "labels.md").read_text("utf-8")
    assert re.search(r"log_loss +\| f1", page) and "Log loss by slice" in page
    assert "rmse" not in page.lower()


def test_a_file_beside_several_targets_is_refused(sweep, tmp_path):
    pd.DataFrame({"id": range(1, 61), "pred": 1}).to_csv(file := tmp_path / "p.csv", index=False)
    with pytest.raises(HumorJaxError, match="does not say what it predicts"):
        humor_jax.report([sweep, file])
    found = humor_jax.report([sweep, file], only="offense_rating")
    gold = pd.read_csv(sweep.parent / "dev.csv").offense_rating
    rmse = found["subtasks"][0]["metrics"]["p-csv"]["rmse"]["value"]
    assert rmse == pytest.approx(np.sqrt(np.mean((gold - 1) ** 2)))


def test_a_model_of_another_scale_gets_no_rmse(sweep, runs, tmp_path):
    systems = {"texts": run_of(sweep, "humor_rating"), "edits": runs("baseline")}
    overrides = {"data.columns.grade": "meanGrade"}
    found = humor_jax.report(systems, data=SAMPLE, overrides=overrides, out=tmp_path / "r.html")
    metrics = found["subtasks"][0]["metrics"]
    assert metrics["texts"].keys() == {"spearman", "pearson"} and "rmse" in metrics["edits"]
    assert not found["models"]["texts"]["worst"]


def test_an_ensemble_does_not_mix_targets(sweep, cli, tmp_path):
    members = run_of(sweep, "humor_rating"), run_of(sweep, "offense_rating")
    message = cli("ensemble", *members, "--out", tmp_path / "both", status=2).err
    assert "must predict the same thing" in message and "column offense_rating" in message
    assert not (tmp_path / "both").exists()


def curves(dev, **keys):
    history = [{"step": 1, "loss": 0.25}, {"step": 1, **dev}]
    axes = learning_curve(history, 1, load_recipe("duluth-roberta-edit", keys))
    lines = [line for own in axes.figure.axes for line in own.lines]
    return axes.get_ylabel(), {line.get_label(): line.get_ydata()[0] for line in lines[::-1]}


def test_a_learning_curve_shows_the_metric_that_selected_the_step():
    labels = {"dev_rmse": 0.4, "dev_accuracy": 0.7, "dev_f1": 0.6, "dev_log_loss": 0.5}
    name, drawn = curves(labels, **{"train.loss": "logistic"})
    assert (name, drawn["train"], drawn["dev"], drawn["dev F1"]) == ("Log loss", 0.25, 0.5, 0.6)
    name, drawn = curves({"dev_accuracy": 0.7})
    assert (name, drawn["dev"]) == ("Accuracy", 0.7) and "train" not in drawn
    name, drawn = curves({"dev_rmse": 12}, **{"loss.spread": 20})
    assert (name, drawn["train"], drawn["dev"]) == ("RMSE", 10, 12)
