import numpy as np
import pytest

from humor_jax.config.recipes import load_recipe
from humor_jax.training.kernel import fit_kernel
from humor_jax.training.task import Validated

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


def fit(target=0, **settings):
    config = load_recipe("fast", {f"kernel.{key}": value for key, value in settings.items()})

    def validate(params):
        return Validated({"rmse": float(np.sqrt(np.mean((predict(params) - target) ** 2)))})

    return fit_kernel(config, X.reshape(300, 4).copy(), np.ones(4), Y, SOURCES, validate)


def textbook(width, ridge):
    flat = X.reshape(300, 4).astype(float)
    x, new = ((a - flat.mean(0)) / flat.std(0) for a in (flat, NEW))
    means = np.array([Y[source == SOURCES].mean() for source in (0, 1)])
    kernel = rbf(x, x, 4 * width) * np.where(SOURCES[:, None] == SOURCES, 1.3, 1)
    coefficients = np.linalg.solve(kernel + ridge * np.eye(300), Y - means[SOURCES])
    return (rbf(new, x, 4 * width) * np.where(SOURCES == 0, 1.3, 1)) @ coefficients + means[0]


def test_the_exact_solve_is_kernel_ridge_and_dev_picks_its_settings():
    params, (metrics, _), trials = fit(textbook(2, 0.5), widths=[1, 2], ridges=[0.5, 3])
    np.testing.assert_allclose(predict(params), textbook(2, 0.5), atol=1e-4)
    assert len(trials) == 4 and metrics["rmse"] == min(trial["rmse"] for trial in trials)


@pytest.mark.parametrize(("landmarks", "tolerance"), [(300, 0.005), (120, 0.03)])
def test_nystrom_approaches_the_exact_solve(landmarks, tolerance, monkeypatch):
    monkeypatch.setattr("humor_jax.training.kernel._BLOCK", 128)
    params, _, _ = fit(widths=[1], ridges=[1], exact_rows=100, landmarks=landmarks)
    assert len(params["head.support"]) == landmarks
    np.testing.assert_allclose(predict(params), textbook(1, 1), atol=tolerance)
