"""`report --table`, and `--only`."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.analysis.findings import Predictions, TargetGroup, findings
from humor_jax.analysis.naming import systems_of
from humor_jax.analysis.page import render_table
from humor_jax.analysis.statistics import bootstrap
from humor_jax.data.sources import SAMPLE
from humor_jax.sweeps.folder import write_selected
from tests.support import TRAIN

GOLD = TRAIN.grades.ravel()
NOISE = np.random.default_rng(0).normal(size=len(GOLD))
ERRORS = {"good_1 & 5%": 0.1 * NOISE, "close": 0.102 * NOISE[::-1], "bad": NOISE}
RMSE = {name: f"{np.sqrt(np.mean(errors**2)):.4f}" for name, errors in ERRORS.items()}


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(bootstrap, "__defaults__", (30,))


@pytest.fixture
def write(tmp_path):
    """Write the table for three files of predictions, and return its text."""
    shutil.copy(SAMPLE / "train.csv", tmp_path / "dev.csv")
    files = {name: tmp_path / f"{i}.csv" for i, name in enumerate(ERRORS)}
    for name, path in files.items():
        pd.DataFrame({"id": TRAIN.ids, "pred": GOLD + ERRORS[name]}).to_csv(path, index=False)

    def table(name):
        humor_jax.report(files, data=tmp_path, table=True, out=tmp_path / name)
        return (tmp_path / name).read_text("utf-8")

    return table


def test_the_latex_is_one_tabular_with_the_best_in_bold_and_real_differences_marked(write):
    write("t.tex")  # An earlier table is replaced without `force`.
    text = write("t.tex")
    assert "document}" not in text and text.count(r"\begin{tabular}{llll}") == 1
    rows = [line.split(" & ") for line in text.splitlines() if line.endswith(r" \\")]
    assert rows[0] == ["System", "RMSE", "Spearman", r"Pearson \\"]
    assert [row[:2] for row in rows[1:]] == [
        [r"good\_1 \& 5\%", rf"\textbf{{{RMSE['good_1 & 5%']}}}"],
        ["close", RMSE["close"]],
        ["bad", RMSE["bad"] + r"$^\dagger$"],
    ]
    assert r"\textbf" not in rows[3][2]  # A correlation is best when it is highest.


def test_the_table_in_the_other_formats(write):
    best = RMSE["good_1 & 5%"]
    assert f"**{best}**" in write("t.md") and f"{RMSE['bad']}†" in write("t.md")
    assert f"<b>{best}</b>" in write("t.html") and "good_1 &amp; 5%" in write("t.html")
    with pytest.raises(HumorJaxError, match="--table writes"):
        write("t.json")


def test_several_seeds_show_their_mean_and_standard_deviation():
    grades = GOLD + np.array([[0.1], [0.2], [0.3]])
    systems = {"seeded": Predictions({1: grades}, grades, [])}
    found = findings([TargetGroup("ratings", systems, [TRAIN], [], "own", 0)], "test")
    assert r"seeded & 0.2000 $\pm$ 0.1000 &" in render_table(found, "tex")


def test_only_picks_a_sweeps_rows(tmp_path):
    rows = "lmml-bert", "lmml-roberta", "duluth [1]", "other"
    write_selected(tmp_path, Path(), {row: [Path(f"cell-{i}")] for i, row in enumerate(rows)})
    assert [*systems_of(tmp_path, ["lmml-*", "duluth [1]"])] == [*rows[:3]]
    assert [*systems_of([tmp_path, "mine=model"], ["other"])] == ["other", "mine"]
    with pytest.raises(HumorJaxError, match=re.escape("'x*' matches no row. The rows are: lmml")):
        systems_of(tmp_path, ["other", "x*"])
    with pytest.raises(HumorJaxError, match="none of the paths is a sweep"):
        systems_of("model", ["*"])
