"""Simulate how often `report` calls two systems different, when they are equal and when not.

For ratings, a row's error is the sum of three parts: one that all systems share, one that is the
system's own and one that is the seed's. Half of each part's variance is shared by the edits of a
headline. Each seed also multiplies all its errors by a random factor. A case's `luck` is the
standard deviation of that factor.

For pairs, a system gives each text a random score, and is compared with the baseline, which ties
every pair. Every trial draws all the random parts anew.
"""

import argparse
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd

from humor_jax.analysis.clusters import Clusters
from humor_jax.analysis.statistics import RESAMPLES, SIGNIFICANCE, Bootstrap, holm
from humor_jax.analysis.tables import markdown
from humor_jax.data.rows import rows_from_frame

EDITS = 3  # Each headline has this many.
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
_ROW = np.arange(300)
# For each row, the numbers of its chosen text, of its rejected text and of its prompt.
PAIRINGS = {
    "Nothing is shared": (_ROW, 300 + _ROW, 0),
    "5 rejected texts are shared": (_ROW, 300 + _ROW % 5, 0),
    "30 rejected texts are shared": (_ROW, 300 + _ROW % 30, 0),
    "30 chosen texts are shared": (_ROW % 30, 30 + _ROW, 0),
    "One rejected text is in a third of the pairs": (_ROW, 300 + np.maximum(_ROW, 99), 0),
    "30 prompts are shared": (_ROW, 300 + _ROW, _ROW % 30),
    "All linked: 15 chosen texts against 20 rejected": (_ROW // 20, 15 + _ROW % 20, 0),
    "All linked: every pair of 25 texts": (*np.triu_indices(25, 1), 0),
    "All linked: a chain of texts": (_ROW, _ROW + 1, 0),
    "All linked: 30 prompts across 29 rejected texts": (_ROW, 300 + _ROW % 29, _ROW % 30),
}
# A better system adds this to the chosen text's lead in every pair. The difference between the two
# texts' random scores has a variance of 2.
BETTER = 1.0


@cache
def rows_of(headlines):
    edits = [(f"{h} <a/>", f"edit{e}", 0) for h in range(headlines) for e in range(EDITS)]
    frame = pd.DataFrame(edits, columns=["original", "edit", "meanGrade"])
    return rows_from_frame(frame, "Simulated rows", graded=True)


@cache
def pairs_of(pairing):
    chosen, rejected, prompt = PAIRINGS[pairing]
    frame = pd.DataFrame({"chosen": chosen, "rejected": rejected, "prompt": prompt})
    return rows_from_frame(frame.map("text {}".format), "Simulated pairs", graded=True)


@cache
def resamples_of(rows):
    """Return the rows' clusters, and each row's share of each resample as [resamples, rows]."""
    clusters = Clusters.of(rows)
    counts = [np.bincount(own, minlength=len(rows)) for own in clusters.resamples(RESAMPLES)]
    return clusters, np.array([own / own.sum() for own in counts])


def resampled(errors):
    """Compute `bootstrap`'s RMSE for gold grades of 0, faster, as one matrix product."""
    rows, squares = rows_of(errors.shape[1] // EDITS), errors.T**2
    clusters, shares = resamples_of(rows)
    draws, by_seed = np.sqrt(shares @ squares).mean(axis=1), np.sqrt(squares.mean(axis=0))
    return Bootstrap(rows, clusters, errors, {"rmse": by_seed}, {"rmse": draws})


def resampled_choices(rows, choices):
    """Compute `bootstrap`'s accuracy for choices of 1, 2 or 0 (a tie) in the same way."""
    (clusters, shares), right = resamples_of(rows), np.choose(choices, [0.5, 1, 0])
    by_seed, draws = right.mean(keepdims=True), shares @ right
    return Bootstrap(rows, clusters, choices[None], {"accuracy": by_seed}, {"accuracy": draws})


def share_called_different(seeds, luck, trials, gap=0.0, headlines=100):
    """Return the share of trials in which any two systems are called different.

    `seeds` has each system's number of seeds. The first system's errors are larger by `gap`.
    """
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


def share_called_better_than_chance(pairing, trials, gain=0.0):
    """Return the share of trials in which a random scorer is called different from the baseline.

    Where prompts differ, each one also shifts the gaps of all its pairs by a random amount.
    """
    (chosen, rejected, prompt), rows = PAIRINGS[pairing], pairs_of(pairing)
    random, called = np.random.default_rng(0), 0
    baseline = resampled_choices(rows, np.zeros(len(rows), int))
    for _ in range(trials):
        scores, shifts = random.normal(size=(2, 2 * len(rows)))
        gaps = scores[chosen] - scores[rejected] + shifts[prompt] * np.any(prompt) + gain
        system = resampled_choices(rows, np.where(gaps > 0, 1, 2))
        called += system.compare(baseline, "accuracy").p < SIGNIFICANCE
    return called / trials


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    options = vars(parser.parse_args())
    gains = 0, BETTER
    shares = [
        [name, f"{share_called_different(**case, **options):.1%}"] for name, case in CASES.items()
    ]
    print(markdown(["Case", "Called different"], shares))
    shares = [
        [name, *(f"{share_called_better_than_chance(name, **options, gain=g):.1%}" for g in gains)]
        for name in PAIRINGS
    ]
    print(markdown(["300 pairs", "A random scorer", "A better one"], shares), end="")
