import numpy as np
import pandas as pd
import pytest

from humor_jax.analysis.statistics import bootstrap, correlations
from humor_jax.data.sources import SAMPLE
from tests.support import TRAIN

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
    assert "Duluth" not in page and "mean grade for every edit" not in page
    assert f"Encoder: {encoders['roberta']}. Data: The sample" in page
