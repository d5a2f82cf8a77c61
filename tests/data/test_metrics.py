import numpy as np
import pytest

from humor_jax.data import metrics
from humor_jax.data.sources import open_source
from tests.support import REAL_DATA, needs_data


def test_grade_metrics_worked_by_hand():
    gold, predicted = np.array([0.0, 1, 2, 3, 1]), np.array([1.0, 0, 2, 5, 0.5])
    result = metrics.grade_metrics(gold, predicted)
    assert result["rmse"] == pytest.approx((6.25 / 5) ** 0.5)
    assert result["rmse@20"] == pytest.approx((5 / 2) ** 0.5)
    assert result["rmse@10"] is None
    assert result["pearson"] == pytest.approx(7.6 / (5.2 * 15.8) ** 0.5)
    assert result["spearman"] == pytest.approx(6.5 / (9.5 * 10) ** 0.5)


def test_a_constant_has_no_correlation():
    assert metrics.pearson(np.arange(3.0), np.ones(3)) is None


def test_pair_metrics_leave_out_ties():
    gold = np.array([[2.0, 1], [0, 0.4], [1, 1]])
    result = metrics.pair_metrics(gold, np.array([1, 2, 0]), np.array([1, 1, 2]))
    assert result == pytest.approx({"accuracy": 0.5, "reward": 0.3})


def test_equal_grades_answer_one():
    assert metrics.funnier(np.array([[1.0, 1], [1, 2], [2, 1]])).tolist() == [1, 2, 1]


@needs_data
def test_the_known_answers_on_test():
    source = open_source(REAL_DATA)
    singles, pairs = source.read(1, "test"), source.read(2, "test")
    first = singles.judge(np.full(len(singles), source.read(1, "train").grades.mean()))
    found = [first[name] for name in ("rmse", "rmse@10", "rmse@20", "rmse@30", "rmse@40")]
    assert found == pytest.approx([0.57471, 0.98616, 0.83064, 0.72266, 0.64004], abs=5e-6)
    expected = {"accuracy": 0.49049, "reward": -0.01956}
    assert pairs.judge(pairs.answers(np.ones(len(pairs.edits)))) == pytest.approx(
        expected, abs=5e-6
    )
