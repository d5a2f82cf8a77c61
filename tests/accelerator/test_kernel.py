import numpy as np
import pytest

from humor_jax.config.recipes import load_recipe
from humor_jax.solvers.kernel import fit_kernel
from humor_jax.training.validation import Validated

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(3, 2, (300, 1, 4, 1)).astype(np.float32)
SOURCES = np.arange(300) % 2
Y = np.sin(X[:, 0, 0, 0] / 2) + 0.4 * SOURCES + RANDOM.normal(0, 0.1, 300)
NEW = RANDOM.normal(3, 2, (40, 4))


def rbf(a, b, width):
    return np.exp(-((a[:, None] - b) ** 2).sum(-1) / (2 * width))


def predict(p):
    x = (NEW - p["head.centre"]) * p["head.scale"]
    return rbf(x, p["head.support"], p["head.width"]) @ p["head.coefficients"] + p["head.bias"]


def fit(target=0, folds=None, **settings):
    config = load_recipe("fast", {f"kernel.{key}": value for key, value in settings.items()})

    def validate(params):
        return Validated({"rmse": float(np.sqrt(np.mean((predict(params) - target) ** 2)))})

    return fit_kernel(config, X.reshape(300, 4).copy(), np.ones(4), Y, SOURCES, validate, folds)


def textbook(width, ridge):
    flat = X.reshape(300, 4).astype(float)
    x, new = ((a - flat.mean(0)) / flat.std(0) for a in (flat, NEW))
    means = np.array([Y[source == SOURCES].mean() for source in (0, 1)])
    kernel = rbf(x, x, 4 * width) * np.where(SOURCES[:, None] == SOURCES, 1.3, 1)
    coefficients = np.linalg.solve(kernel + ridge * np.eye(300), Y - means[SOURCES])
    return (rbf(new, x, 4 * width) * np.where(SOURCES == 0, 1.3, 1)) @ coefficients + means[0]


def test_the_exact_solve_is_kernel_ridge_and_dev_picks_its_settings():
    params, (metrics, _), trials, _ = fit(textbook(2, 0.5), widths=[1, 2], ridges=[0.5, 3])
    np.testing.assert_allclose(predict(params), textbook(2, 0.5), atol=1e-4)
    assert len(trials) == 4 and metrics["rmse"] == min(trial["rmse"] for trial in trials)


@pytest.mark.parametrize(("landmarks", "tolerance"), [(300, 0.005), (120, 0.03)])
def test_nystrom_approaches_the_exact_solve(landmarks, tolerance, monkeypatch):
    monkeypatch.setattr("humor_jax.solvers.ridge._BLOCK", 128)
    params, *_ = fit(widths=[1], ridges=[1], exact_rows=100, landmarks=landmarks)
    assert len(params["head.support"]) == landmarks
    np.testing.assert_allclose(predict(params), textbook(1, 1), atol=tolerance)


@pytest.mark.parametrize(("exact_rows", "tolerance"), [(300, 1e-4), (100, 0.005)])
def test_out_of_fold_grades_are_those_of_a_solve_without_the_fold(exact_rows, tolerance):
    folds = np.random.default_rng(1).integers(0, 4, 300)  # Of unequal sizes, and 0 is in none.
    found = fit(textbook(2, 0.5), folds, widths=[1, 2], ridges=[0.5, 3], exact_rows=exact_rows)
    flat = X.reshape(300, 4).astype(float)
    x = (flat - flat.mean(0)) / flat.std(0)
    kernel = rbf(x, x, 4 * 2) * np.where(SOURCES[:, None] == SOURCES, 1.3, 1)
    means = np.array([Y[source == SOURCES].mean() for source in (0, 1)])[SOURCES]
    for fold in 1, 2, 3:
        out, rest = folds == fold, folds != fold
        system = kernel[rest][:, rest] + 0.5 * np.eye(rest.sum())
        expected = kernel[out][:, rest] @ np.linalg.solve(system, (Y - means)[rest]) + means[out]
        np.testing.assert_allclose(found.out_of_fold[out], expected, atol=tolerance)
