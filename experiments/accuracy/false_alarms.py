"""How often `report` calls simulated systems different: equal ones, and ones that are not.

A row's error has a part that its headline shares, a part that is the system's own, and a part that
is the seed's. Each seed also scales all its errors by its luck. Every trial draws all of them anew.
"""

import argparse
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd

from humor_jax.analysis.statistics import RESAMPLES, SIGNIFICANCE, Bootstrap, holm, resample
from humor_jax.analysis.tables import markdown
from humor_jax.data.rows import rows_from_frame

EDITS = 3  # Of each headline.
CASES = {
    "2 systems, 1 seed, no luck": {"seeds": (1, 1), "luck": 0},
    "2 systems, 2 seeds, much luck": {"seeds": (2, 2), "luck": 0.15},
    "2 systems, 3 seeds, much luck": {"seeds": (3, 3), "luck": 0.15},
    "2 systems, 5 seeds, much luck": {"seeds": (5, 5), "luck": 0.15},
    "2 seeds against a system with no luck": {"seeds": (2, 1), "luck": (0.15, 0)},
    "3 seeds against a system with no luck": {"seeds": (3, 1), "luck": (0.15, 0)},
    "4 systems, 1 seed, no luck": {"seeds": (1,) * 4, "luck": 0},
    "2 systems, 1 seed, 10 headlines": {"seeds": (1, 1), "luck": 0, "headlines": 10},
    "unequal by 10%, 2 seeds": {"seeds": (2, 2), "luck": 0.01, "gap": 0.1},
    "unequal by 10%, 3 seeds": {"seeds": (3, 3), "luck": 0.01, "gap": 0.1},
    "unequal by 10%, 5 seeds": {"seeds": (5, 5), "luck": 0.01, "gap": 0.1},
}


@cache
def rows_of(headlines):
    edits = [(f"{h} <a/>", f"edit{e}", 0) for h in range(headlines) for e in range(EDITS)]
    frame = pd.DataFrame(edits, columns=["original", "edit", "meanGrade"])
    return rows_from_frame(frame, "Simulated rows", graded=True)


@cache
def weights_of(headlines):
    """[resamples, rows]: each row's share of each of the resamples that `bootstrap` draws."""
    rows = rows_of(headlines)
    draws = resample(rows.headlines(), RESAMPLES)
    return np.array([np.bincount(own, minlength=len(rows)) / len(own) for own in draws])


def resampled(errors):
    """What `bootstrap` gives for the RMSE where every grade is 0, as one matrix product."""
    headlines, squares = errors.shape[1] // EDITS, errors.T**2
    draws = np.sqrt(weights_of(headlines) @ squares).mean(axis=1)
    by_seed = np.sqrt(squares.mean(axis=0))
    numbers = np.arange(headlines).repeat(EDITS)
    return Bootstrap(rows_of(headlines), numbers, errors, {"rmse": by_seed}, {"rmse": draws})


def share_called_different(seeds, luck, trials, gap=0.0, headlines=100):
    """Of the trials, those with any pair called different. The first system is worse by `gap`."""
    random, called = np.random.default_rng(0), 0

    def noise(*copies):
        of_headline = random.normal(size=(*copies, headlines)).repeat(EDITS, axis=-1)
        return of_headline + random.normal(size=of_headline.shape)

    for _ in range(trials):
        shared, systems = 0.35 * noise(), []
        for count, spread in zip(seeds, np.broadcast_to(luck, len(seeds)), strict=True):
            scale = 1 + spread * random.normal(size=(count, 1)) + (0 if systems else gap)
            errors = scale * (shared + 0.07 * noise() + 0.05 * noise(count))
            systems.append(resampled(errors))
        p_values = [a.compare(b, "rmse").p for a, b in combinations(systems, 2)]
        called += min(holm(p_values)) < SIGNIFICANCE
    return called / trials


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    options = vars(parser.parse_args())
    shares = [
        [name, f"{share_called_different(**case, **options):.1%}"] for name, case in CASES.items()
    ]
    print(markdown(["Case", "Called different"], shares), end="")
