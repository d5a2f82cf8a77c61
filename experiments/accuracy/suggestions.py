"""How funny `suggest`'s edits of dev headlines are, judged by a model with another encoder.

    python -m experiments.suggestions MODEL JUDGE

The figures are model-judged. Fit is the log-probability of the word in its place under BERT, where
the word is one of BERT's tokens.
"""

import argparse
import csv
import re
import time
from collections import defaultdict

import numpy as np

import humor_jax
from experiments.record import RESULTS
from humor_jax.data.headlines import parse_edit
from humor_jax.data.profile import Examples, Profile
from humor_jax.data.sources import open_source
from humor_jax.data.splits import load_splits
from humor_jax.inference.masked_words import DEFAULT_PROPOSER, MaskedWords
from humor_jax.inference.suggestions import places_in, propose, suggest
from humor_jax.runs.stored import open_stored

# A lower-case word between an article and a preposition is nearly always a noun.
NOUN = re.compile(r"\b(?:a|an|the) ([a-z]{3,}) (?:of|in|on|for|to|with|at)\b")


def grades(model, edits):
    return model.score([edit.marked for edit in edits], [edit.replacement for edit in edits])


def gather(model, splits, count):
    """For each source of words, each headline's edits; and the seconds that ours took."""
    random, crowd = np.random.default_rng(0), defaultdict(list)
    for edit in splits.dev.edits:
        crowd[edit.headline].append(edit)
    nouns = sorted({noun for edit in splits.train.edits for noun in NOUN.findall(edit.original)})
    funny = Profile.of(Examples.of(splits), splits.dev.edits).words
    masked = MaskedWords(DEFAULT_PROPOSER)
    sources = {
        "Training edits that fit (the default)": (funny, masked),
        "Training edits, whether they fit or not": (funny, None),
        "The masked language model alone": ({}, masked),
    }
    edits, seconds = defaultdict(list), defaultdict(list)
    for headline in random.choice(list(crowd), count, replace=False):
        places = places_in(crowd[headline][0].original)
        for name, source in sources.items():
            started = time.perf_counter()
            found = suggest(places, propose(places, *source), lambda e: grades(model, e), 5, False)
            seconds[name].append(time.perf_counter() - started)
            edits[name].append([parse_edit(line["original"], line["edit"]) for line in found])
        edits["The crowd's own edits"].append(crowd[headline])
        drawn = zip(random.integers(len(places), size=5), random.choice(nouns, 5), strict=True)
        edits["Random nouns"].append([places[i]._replace(replacement=str(n)) for i, n in drawn])
    return edits, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("judge")
    parser.add_argument("--headlines", type=int, default=30)
    options = parser.parse_args()
    model, judge = humor_jax.load(options.model), humor_jax.load(options.judge)
    splits = load_splits(open_source(None), open_stored(options.model).config.data)
    edits, seconds = gather(model, splits, options.headlines)
    bert = MaskedWords("bert-base-uncased")
    column = {word: i for i, word in enumerate(bert.words)}
    with (RESULTS / "suggestions.csv").open("w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["source", "grade", "standard_error", "fit", "words", "median_seconds"])
        for name, groups in edits.items():
            means = [grades(judge, group).mean() for group in groups]
            known = [e for group in groups for e in group if e.replacement.lower() in column]
            fits = zip(bert.log_probabilities(known), known, strict=True)
            fit = np.mean([row[column[edit.replacement.lower()]] for row, edit in fits])
            words = [edit.replacement.lower() for group in groups for edit in group]
            error = np.std(means, ddof=1) / len(means) ** 0.5
            took = f"{np.median(seconds[name]):.1f}" if name in seconds else ""
            distinct = f"{len(set(words))} of {len(words)}"
            writer.writerow(
                [name, f"{np.mean(means):.3f}", f"{error:.3f}", f"{fit:.1f}", distinct, took]
            )


if __name__ == "__main__":
    main()
