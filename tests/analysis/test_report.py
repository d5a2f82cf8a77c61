import json
import shutil

import numpy as np
import pandas as pd
import pytest

from humor_jax.analysis.statistics import bootstrap, correlations
from humor_jax.data.sources import SAMPLE
from tests.support import DEV, REAL_DATA, ROOT, TRAIN, needs_data

GOLD = TRAIN.grades[:, 0]
NOISE = np.random.default_rng(0).normal(size=(2, len(GOLD)))


def test_copies_of_a_headlines_edits_do_not_narrow_the_interval():
    once = bootstrap(TRAIN, GOLD + NOISE[0], 200).interval("rmse")
    copies = np.repeat(np.arange(len(GOLD)), 4)
    again = bootstrap(TRAIN.take(copies), (GOLD + NOISE[0])[copies], 200).interval("rmse")
    assert once.low < once.value < once.high and again == pytest.approx(once)


def test_the_paired_test_sees_a_small_steady_gain_and_not_a_chance_one():
    a, steady, chance = (
        bootstrap(TRAIN, GOLD + error, 200) for error in (NOISE[0], 0.99 * NOISE[0], NOISE[0][::-1])
    )
    assert steady.compare(a, "rmse").p < 0.02 < 0.5 < chance.compare(a, "rmse").p


def test_pearson_is_below_the_diagonal_and_spearman_above():
    x = np.array([1.0, 2, 3])
    matrix = correlations({"a": x, "b": np.array([1.0, 2, 9])})
    assert (matrix[1][0], matrix[0][1]) == pytest.approx((8 / 76**0.5, 1))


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


def test_users_text_stays_text_in_markdown_and_latex(report):
    assert r"a\|b \*c\* \$x_1\$ 5% \\input{y} &lt;i&gt;" in report("r.md")
    escaped = r"a\symbol{124}b {*}c{*} \$x\_1\$ 5\% \symbol{92}input\{y\} \symbol{60}i\symbol{62}"
    assert escaped in report("r.tex")


@needs_data
def test_the_tasks_own_data_brings_the_published_rows_and_its_baseline(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(bootstrap, "__defaults__", (5,))
    files = sorted((ROOT / "experiments/results/fast").glob("*.csv"))
    cli("report", *files, "--data", REAL_DATA, "--split", "test", "-o", tmp_path / "r.json")
    found = json.loads((tmp_path / "r.json").read_text())
    single, pair = (subtask["metrics"]["(baseline)"] for subtask in found["subtasks"])
    ours = {"rmse": single["rmse"]["value"], "accuracy": pair["accuracy"]["value"]}
    assert ours == pytest.approx(found["published_on_test"]["The task's baseline"], abs=6e-4)
    assert "Judges' disagreement (SD)" in {part["by"] for part in found["slices"]}
