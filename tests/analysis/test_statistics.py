import numpy as np
import pytest
from scipy import stats

from experiments.accuracy.false_alarms import resampled, share_called_different
from humor_jax.analysis.statistics import bootstrap, correlations, holm
from humor_jax.data.metrics import rmse
from tests.support import TRAIN

GOLD = TRAIN.grades[:, 0]
NOISE = np.random.default_rng(0).normal(size=(2, len(GOLD)))


def test_copies_of_a_headlines_edits_do_not_narrow_the_interval():
    once = bootstrap(TRAIN, GOLD + NOISE[0], 50).interval("rmse")
    copies = np.repeat(np.arange(len(GOLD)), 4)
    again = bootstrap(TRAIN.take(copies), (GOLD + NOISE[0])[copies], 50).interval("rmse")
    assert once.low < once.value < once.high and again == pytest.approx(once)


def test_the_paired_test_sees_a_small_steady_gain_and_not_a_chance_one():
    a, steady, chance = (
        bootstrap(TRAIN, GOLD + error, 50) for error in (NOISE[0], 0.99 * NOISE[0], NOISE[0][::-1])
    )
    assert steady.compare(a, "rmse").p < 0.001 < 0.5 < chance.compare(a, "rmse").p


@pytest.mark.parametrize("among", [5, 1000])
@pytest.mark.parametrize("better_on", [1, 5])
def test_a_gain_on_a_few_headlines_is_within_the_noise(better_on, among):
    rows = TRAIN.take(np.flatnonzero(TRAIN.headlines() < among))
    worse, better = (rows.grades[:, 0] + error for error in (1, rows.headlines() >= better_on))
    assert bootstrap(rows, better, 50).compare(bootstrap(rows, worse, 50), "rmse").p > 0.05


def test_where_only_seeds_vary_it_is_students_test():
    errors = np.array([0.50, 0.52, 0.57])  # Each seed is off by as much on every row.
    seeds, other = bootstrap(TRAIN, GOLD + errors[:, None], 5), bootstrap(TRAIN, GOLD + 0.6, 5)
    expected = stats.ttest_1samp(errors - 0.6, 0)
    difference, p = seeds.compare(other, "rmse")
    assert difference[1:] == pytest.approx(expected.confidence_interval())
    assert expected.pvalue <= p <= 1.1 * expected.pvalue


def test_holms_correction():
    assert holm([0.04, 0.01, 0.6, 0.03]) == pytest.approx([0.09, 0.04, 0.6, 0.09])
    assert holm([]) == []


@pytest.mark.parametrize("seeds", [(2, 2), (3, 3, 3)])
def test_equal_systems_are_called_different_at_most_one_time_in_twenty(seeds):
    assert share_called_different(seeds, luck=0.03, trials=100) <= 0.05


def test_the_simulation_resamples_as_a_report_does():
    def judge(rows, errors, chosen):
        return {"rmse": rmse(rows.grades[chosen, 0], errors)}

    quick = resampled(NOISE[:, :30])
    plain = bootstrap(quick.rows, NOISE[:, :30], judge=judge)
    assert quick.interval("rmse") == pytest.approx(plain.interval("rmse"))


def test_a_better_system_is_found_with_three_seeds():
    assert share_called_different((3, 3), luck=0.01, gap=0.15, trials=20) >= 0.9


def test_pearson_is_below_the_diagonal_and_spearman_above():
    x = np.array([1.0, 2, 3])
    matrix = correlations({"a": x, "b": np.array([1.0, 2, 9])})
    assert (matrix[1][0], matrix[0][1]) == pytest.approx((8 / 76**0.5, 1))
