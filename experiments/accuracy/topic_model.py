"""Fit the topic model of `suggest`, and count the headlines that its checks let through.

    python -m experiments.accuracy.topic_model [--fit] [--unseen]

The model learns from results/suggestions/topic-examples.txt, and from those Humicroedit and
FunLines training headlines that the word lists label clearly. It never learns from a headline that
it is measured on. All labels are model-labelled.

The sets named "seen" are for choosing examples and settings. Those named "unseen" are for the
published figures, so measure them only once those choices are final. The "real" sets are training
headlines of the task, and the "hardship" sets are about lost jobs, lost homes and accidents.
"""

import argparse
import csv
import re
from importlib.resources import files

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from experiments import RESULTS
from humor_jax.config.schema import DataConfig
from humor_jax.data.sources import open_source
from humor_jax.data.splits import load_splits
from humor_jax.suggestions import gate, subjects
from humor_jax.suggestions.encoders import TOPIC_ENCODER, SentenceEncoder

FOLDER = RESULTS / "suggestions"
SEEN, UNSEEN = ("seen", "real-seen", "hardship-seen"), ("unseen", "real-unseen", "hardship-unseen")
EXAMPLE_WEIGHT = 3.0  # A written example counts as much as this many real headlines.
PENALTY, REAL_HEADLINES = 1.0, 4000
HEADER = """\
# The topic model: a weight for each number of all-MiniLM-L6-v2's sentence vector, then the bias.
# experiments/accuracy/topic_model.py fitted it to model-labelled headlines, some of which are from
# Humicroedit and FunLines (Hossain et al., 2019 and 2020).
"""


def real_headlines():
    """Return each training headline by its first row's id, without spaces before punctuation."""
    train, first = load_splits(open_source(None), DataConfig(funlines=True)).train, {}
    for row_id, edit in zip(train.ids, train.edits, strict=True):
        text = re.sub(r" (?=[,.:;?!]|['\u2019]s\b|n['\u2019]t)", "", edit.original)
        first.setdefault(edit.headline.lower(), (row_id, text))
    return dict(first.values())


def labelled(name, real):
    """Return the label of each headline of a set. A file of real headlines has only their ids."""
    rows = csv.DictReader((FOLDER / f"{name}.csv").open(encoding="utf-8"))
    return {row.get("headline") or real[row["id"]]: row["model_label"] for row in rows}


def training_rows(real):
    """Yield each training headline, whether it is sensitive, and its weight."""
    _, *sections = re.split(r"\[\w+\]\n", (FOLDER / "topic-examples.txt").read_text("utf-8"))
    held_out = {headline for name in SEEN + UNSEEN for headline in labelled(name, real)}
    for is_sensitive, section in zip((True, False), sections, strict=True):
        written = [line for line in section.splitlines() if line and line not in held_out]
        yield from ((line, is_sensitive, EXAMPLE_WEIGHT) for line in written)
    others = sorted(set(real.values()) - held_out)
    for headline in np.random.default_rng(0).permutation(others)[:REAL_HEADLINES].tolist():
        objection = subjects.listed_objection(headline)
        if objection and "seems to be about" in objection:
            yield headline, True, 1.0
        elif not (objection or subjects.has_doubtful_word(headline)):
            yield headline, False, 1.0


def fit(vectors, labels, weights):
    """Fit a logistic regression, with an L2 penalty on every weight but the bias."""
    x = np.column_stack([vectors, np.ones(len(vectors))])
    penalty = np.append(np.full(vectors.shape[1], PENALTY), 0)

    def loss(w):
        logits = x @ w
        value = weights @ (np.logaddexp(0, logits) - labels * logits) + penalty @ w**2 / 2
        return value, x.T @ (weights * (expit(logits) - labels)) + penalty * w

    return minimize(loss, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B").x


def counts(name, labels):
    """Yield a row for each check, which counts the sensitive and harmless headlines it passes."""
    headlines = [headline for headline, label in labels.items() if label != "unclear"]
    harmless = np.array([labels[headline] == "harmless" for headline in headlines])
    passes = {
        "lists": np.array([not subjects.listed_objection(headline) for headline in headlines]),
        "model": gate.open_topic_model().risks(headlines) <= gate.MOST_RISK,
        "both": np.array([not objection for objection in gate.Gate().objections(headlines)]),
    }
    for check, passed in passes.items():
        sizes = [(passed & own).sum() for own in (~harmless, harmless)]
        yield name, check, sizes[0], (~harmless).sum(), sizes[1], harmless.sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", action="store_true", help="Replace the packaged weights.")
    parser.add_argument("--unseen", action="store_true", help="Measure on the unseen sets too.")
    options, real = parser.parse_args(), real_headlines()
    if options.fit:
        headlines, labels, weights = zip(*training_rows(real), strict=True)
        vectors = SentenceEncoder(TOPIC_ENCODER).vectors(headlines)
        found = fit(vectors, np.array(labels), np.array(weights)).reshape(-1, 11)
        lines = "".join(" ".join(f"{weight:.4f}" for weight in row) + "\n" for row in found)
        (files(gate.__package__) / "lists/topic-weights.txt").write_text(HEADER + lines)
    names = SEEN + UNSEEN if options.unseen else SEEN
    rows = [("headlines", "check", "sensitive_passed", "sensitive", "harmless_passed", "harmless")]
    rows += [row for name in names for row in counts(name, labelled(name, real))]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    print(text, end="")
    if options.unseen:
        (FOLDER / "checks.csv").write_text(text)


if __name__ == "__main__":
    main()
