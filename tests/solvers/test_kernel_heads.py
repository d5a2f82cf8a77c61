"""Calibrating labels, rating scales, and where the kernel's matrix is factorised."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import humor_jax
from humor_jax.config.schema import KernelConfig
from humor_jax.data.sources import SAMPLE
from humor_jax.solvers import programs, ridge
from humor_jax.solvers.logistic import calibrate, calibration_stages

RANDOM = np.random.default_rng(0)
X = (RANDOM.normal(size=(200, 4)) / 2).astype(np.float32)
Y = (X[:, 0] + RANDOM.normal(0, 0.1, 200)).astype(np.float32)
STAGES = np.sort(calibration_stages(np.arange(200)))
POINTS = ridge.Points(X, Y, np.zeros(200, np.int32), STAGES)
EXACT = KernelConfig(widths=(1,), ridges=(0.5, 2), same_source=1)
NYSTROM = EXACT.model_copy(update={"exact_rows": 100})
KERNEL = np.exp(-((X[:, None] - X) ** 2).sum(-1).astype(float) / 2)


def textbook(fitted, predicted, penalty):
    system = KERNEL[fitted][:, fitted] + penalty * np.eye(fitted.sum())
    return KERNEL[predicted][:, fitted] @ np.linalg.solve(system, Y[fitted])


def test_half_of_the_groups_are_forecast_a_tenth_at_a_time():
    groups = RANDOM.permutation(np.arange(100).repeat(3))
    stages = calibration_stages(groups)
    assert np.bincount(stages).tolist() == [150, 30, 30, 30, 30, 30]
    assert all(len(set(stages[groups == group])) == 1 for group in range(100))
    assert calibration_stages(np.array([7, 3])).tolist() == [5, 0]


@pytest.mark.parametrize(("settings", "tolerance"), [(EXACT, 1e-4), (NYSTROM, 0.005)])
def test_forecasts_are_those_of_a_fit_to_the_earlier_stages(settings, tolerance):
    everyone = np.ones(200, bool)
    for found in ridge.solutions(POINTS, settings, 0):
        expected = [textbook(k > STAGES, k == STAGES, found.ridge) for k in range(1, 6)]
        np.testing.assert_allclose(found.forecasts, np.concatenate(expected), atol=tolerance)
        predicted = KERNEL[:, found.support] @ np.asarray(found.coefficients)
        whole = textbook(everyone, everyone, found.ridge)
        np.testing.assert_allclose(predicted, whole, atol=tolerance)


def test_forecasts_add_no_pass_over_the_rows(monkeypatch):
    summed, accumulate = [], ridge._accumulate

    def counting(sums, block, basis):
        summed.append(len(block.y))
        return accumulate(sums, block, basis)

    monkeypatch.setattr(ridge, "_accumulate", counting)
    assert [len(found.forecasts) for found in ridge.solutions(POINTS, NYSTROM, 0)] == [100, 100]
    assert sum(summed) == 200


def test_platts_scaling_recovers_the_log_odds():
    scores = RANDOM.normal(size=20_000)
    labels = RANDOM.random(20_000) < expit(3 * scores - 1)
    assert calibrate(scores, labels) == pytest.approx((3, -1), abs=0.1)


@pytest.mark.parametrize("settings", [EXACT, NYSTROM])
def test_on_a_tpu_every_factorisation_runs_on_the_host(settings, monkeypatch):
    folds, host, placed = 1 + np.arange(200) % 2, jax.devices()[-1], []

    def fit():
        found = next(ridge.solutions(POINTS, settings, 0))
        assert found.coefficients.devices() == {jax.devices()[0]}
        return np.concatenate([found.coefficients, found.forecasts, found.out_of_fold(folds)])

    def watched(function, **options):
        def run(*arguments):
            results = jax.jit(function, **options)(*arguments)
            if "cholesky" in str(jax.make_jaxpr(function)(*arguments)):
                placed.append(jax.tree.leaves(results)[0].devices())
            return results

        return run

    expected = fit()
    monkeypatch.setattr(programs, "_compiled", watched)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr(programs, "_host", lambda: host)  # The first CPU device plays the TPU.
    np.testing.assert_allclose(fit(), expected, atol=1e-4)
    assert placed and all(devices == {host} for devices in placed)


@pytest.mark.slow
def test_a_kernel_head_does_as_well_on_any_rating_scale(encoders, tmp_path):
    frame = pd.read_csv(SAMPLE / "train.csv")
    texts = frame.original.str.replace("[<>/]", "", regex=True) + " " + frame.edit
    keys, grades = {"encoder.name": encoders["roberta"], "data.folds": 3}, []
    for low, step in (0, 1), (1000, 250), (-1, 0.01):
        data = pd.DataFrame({"text": texts, "score": low + step * frame.meanGrade})
        model = humor_jax.train("jokes", data=data, out=tmp_path / str(low), overrides=keys)
        errors = model.summary["dev"]["rmse"], model.summary["folds"]["mean"]["rmse"]
        grades.append([*(model.predict(data).pred - low) / step, *np.divide(errors, step)])
    np.testing.assert_allclose(grades[1:], [grades[0]] * 2, atol=1e-3)
    assert np.corrcoef(grades[0][:-2], frame.meanGrade)[0, 1] > 0.3
