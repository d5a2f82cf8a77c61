import json
import shutil

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax.analysis.statistics import bootstrap
from humor_jax.data.sources import SAMPLE
from tests.support import DEV, REAL_DATA, ROOT, TRAIN, needs_data


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(bootstrap, "__defaults__", (10,))


@pytest.mark.slow
def test_the_page_is_self_contained_and_headlines_stay_text(runs, encoders, cli, tmp_path):
    frame = pd.read_csv(SAMPLE / "dev.csv").assign(edit="<script>alert(1)</script>")
    frame.to_csv(tmp_path / "dev.csv")
    models = runs("duluth-roberta-frozen"), runs("baseline")
    cli("report", *models, "--data", tmp_path, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page and "http" not in page
    for part in (
        "Learning curve",
        "Learned layer mix",
        "really beat",
        "under-predictions",
        "Pearson",
    ):
        assert part in page
    assert "image/svg" in page and "image/png" not in page
    assert "Duluth" not in page and "mean grade for every edit" not in page
    assert f"Encoder: {encoders['roberta']}. Data: The sample" in page


@pytest.fixture
def report(cli, tmp_path):
    """The report on a file of predictions, for dev rows whose edits are full of markup."""
    frame = pd.read_csv(SAMPLE / "dev.csv").assign(edit=r"a|b *c* $x_1$ 5% \input{y} <i>")
    frame.to_csv(tmp_path / "dev.csv")
    shutil.copy(SAMPLE / "train.csv", tmp_path)
    frame.assign(pred=frame.meanGrade / 2 + 0.5)[["id", "pred"]].to_csv(tmp_path / "mine.csv")

    def write(name):
        for _ in range(2 if name == "r.json" else 1):  # An earlier report is replaced.
            cli("report", tmp_path / "mine.csv", "--data", tmp_path, "-o", tmp_path / name)
        return (tmp_path / name).read_text()

    return write


def test_the_figures_for_anyones_predictions(report):
    found, gold = json.loads(report("r.json")), DEV.grades.ravel()
    metrics = found["subtasks"][0]["metrics"]
    for name, errors in ("mine-csv", gold / 2 - 0.5), ("(baseline)", gold - TRAIN.grades.mean()):
        assert metrics[name]["rmse"]["value"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    slices = pd.DataFrame(found["slices"]).set_index("slice")
    assert (
        set(slices.groupby("by").edits.sum()) == {len(gold)}
        and "seen in training" not in slices.index
    )
    low = gold[gold < 0.5] / 2 - 0.5
    assert slices.rmse["under 0.5"]["mine-csv"] == pytest.approx(np.sqrt(np.mean(low**2)))
    for fifth in found["models"]["mine-csv"]["calibration"]:
        assert fifth["predicted"] == pytest.approx(fifth["judges"] / 2 + 0.5)


def test_the_name_chooses_the_form_and_a_dash_prints(report, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = "report", "ours=mine.csv", "--data", ".", "-o"
    assert "must end in .html" in cli(*arguments, "r.pdf", status=2).err
    printed = cli(*arguments, "-").out
    assert "| ours " in printed and "covers only the choice of rows" in printed
    assert "a real difference" not in printed
    assert "Two systems are named a" in cli("report", "a=mine.csv", "a=dev.csv", status=2).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dev.csv", "mine.csv", "train.csv"]


def test_rows_that_one_model_saw_are_left_out_for_all(runs, tmp_path):
    dev, train = (pd.read_csv(SAMPLE / f"{split}.csv") for split in ("dev", "train"))
    mixed = pd.concat([train[:7], dev]).assign(id=range(47))
    mixed.to_csv(tmp_path / "dev.csv")
    pd.DataFrame({"id": mixed.id, "pred": [0] * 7 + [*(dev.meanGrade / 2)]}).to_csv(
        tmp_path / "f.csv"
    )
    systems = {"model": runs("baseline"), "file": tmp_path / "f.csv"}
    found = humor_jax.report(systems, data=tmp_path, out=tmp_path / "r.md")
    (subtask,) = found["subtasks"]
    assert (found["left_out"], subtask["rows"]) == (7, 40)
    for name, errors in ("file", dev.meanGrade / 2), ("model", dev.meanGrade - TRAIN.grades.mean()):
        assert subtask["metrics"][name]["rmse"]["value"] == pytest.approx((errors**2).mean() ** 0.5)
    assert "trained on 7 of the rows" in (tmp_path / "r.md").read_text()


def test_one_headline_gives_no_interval_and_no_verdict(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = {"original": "a <b/> c", "edit": [*"wxyz"], "meanGrade": [0, 1, 0, 1]}
    pd.DataFrame(rows).to_csv("dev.csv", index=False)
    for name, last in ("a", 0.5), ("b", 0.51):
        pd.DataFrame({"id": [1, 2, 3, 4], "pred": [0.5] * 3 + [last]}).to_csv(f"{name}.csv")
    printed = cli("report", "a.csv", "b.csv", "--data", ".", "-o", "-").out
    assert "within the noise" in printed and "0.5000 (one headline gives no interval)" in printed


def test_users_text_stays_text_in_markdown_and_latex(report):
    assert r"a\|b \*c\* \$x_1\$ 5% \\input{y} &lt;i&gt;" in report("r.md")
    escaped = r"a\textbar{}b {*}c{*} \$x\_1\$ 5\% \textbackslash{}input\{y\} \textless{}i"
    assert escaped in report("r.tex")


def test_a_column_with_nothing_in_it_is_left_out(report, cli, runs):
    assert "| Judges " in report("r.md") and "In the 80% interval" not in report("r.md")
    constant = cli("report", runs("baseline"), "-o", "-").out
    assert "In the 80% interval" in constant
    assert "pearson" not in constant.lower() and "Agreement" not in constant


@needs_data
def test_the_tasks_own_data_brings_the_published_rows_and_its_baseline(cli, tmp_path):
    files = sorted((ROOT / "experiments/results/fast").glob("*.csv"))
    cli("report", *files, "--data", REAL_DATA, "--split", "test", "-o", tmp_path / "r.json")
    found = json.loads((tmp_path / "r.json").read_text())
    single, pair = (subtask["metrics"]["(baseline)"] for subtask in found["subtasks"])
    ours = {"rmse": single["rmse"]["value"], "accuracy": pair["accuracy"]["value"]}
    assert ours == pytest.approx(found["published_on_test"]["The task's baseline"], abs=6e-4)
    assert "Judges' disagreement (SD)" in {part["by"] for part in found["slices"]}
