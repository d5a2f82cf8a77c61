import numpy as np
import pandas as pd
import pytest
from scipy import stats

from experiments.accuracy import false_alarms
from experiments.accuracy.false_alarms import resampled, share_called_different
from humor_jax.analysis.statistics import bootstrap, correlations, holm
from humor_jax.data.metrics import rmse
from humor_jax.data.rows import rows_from_frame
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


@pytest.mark.parametrize("pairing", false_alarms.PAIRINGS)
def test_pairs_that_share_texts_or_prompts_give_no_false_alarms(pairing):
    # At a true rate of 5%, 200 trials give more than 9% one time in a hundred.
    assert false_alarms.share_called_better_than_chance(pairing, trials=200) <= 0.09


@pytest.mark.parametrize("pairing", ["Nothing is shared", "All linked: a chain of texts"])
def test_a_better_scorer_of_pairs_is_found(pairing):
    assert false_alarms.share_called_better_than_chance(pairing, trials=20, gain=1) >= 0.9


def test_the_simulation_resamples_pairs_as_a_report_does():
    rows = false_alarms.pairs_of("All linked: 30 prompts across 29 rejected texts")
    choices = np.random.default_rng(0).integers(0, 3, len(rows))
    quick, plain = false_alarms.resampled_choices(rows, choices), bootstrap(rows, choices)
    assert quick.interval("accuracy") == pytest.approx(plain.interval("accuracy"))


def test_independent_pairs_get_the_binomial_interval():
    rows = false_alarms.pairs_of("Nothing is shared")
    _, low, high = bootstrap(rows, 1 + np.arange(300) % 2).interval("accuracy")
    assert (low, high) == pytest.approx(
        stats.binom.interval(0.95, 300, 0.5) / np.float64(300), 0.02
    )


def test_pairs_that_all_share_one_text_give_no_interval_and_no_verdict():
    frame = pd.DataFrame({"chosen": [f"joke {i}" for i in range(50)], "rejected": "No."})
    rows = rows_from_frame(frame, "pairs", graded=True)
    right, tied = (bootstrap(rows, np.full(50, choice), 10) for choice in (1, 0))
    assert np.isnan(right.interval("accuracy").low) and right.compare(tied, "accuracy").p == 1


def test_a_better_system_is_found_with_three_seeds():
    assert share_called_different((3, 3), luck=0.01, gap=0.15, trials=20) >= 0.9


def test_pearson_is_below_the_diagonal_and_spearman_above():
    x = np.array([1.0, 2, 3])
    matrix = correlations({"a": x, "b": np.array([1.0, 2, 9])})
    assert (matrix[1][0], matrix[0][1]) == pytest.approx((8 / 76**0.5, 1))
