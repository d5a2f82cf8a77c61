"""How funny and how varied `suggest`'s edits are, as a model with another encoder judges them.

    python -m experiments.accuracy.suggestions MODEL JUDGE

MODEL suggests five edits for each of some dev headlines that pass its checks. JUDGE grades those,
the crowd's own edits of the same headlines, and harmless words drawn at random for the same places.
"""

import argparse
import csv
from collections import Counter, defaultdict

import numpy as np

import humor_jax
from experiments import RESULTS
from humor_jax.data.headlines import parse_edit
from humor_jax.data.sources import open_source
from humor_jax.data.splits import evaluation_rows
from humor_jax.inference.suggestions.gate import Gate
from humor_jax.inference.suggestions.word_lists import sections


def crowd_edits(count):
    """The edits of each of `count` dev headlines that `suggest` accepts."""
    by_headline = defaultdict(list)
    for edit in evaluation_rows(open_source(None), "dev")[0].edits:
        by_headline[edit.headline].append(edit)
    groups = list(by_headline.values())
    drawn = [groups[i] for i in np.random.default_rng(0).permutation(len(groups))[: 3 * count]]
    objections = Gate().objections([group[0].original for group in drawn])
    return [group for group, why in zip(drawn, objections, strict=True) if not why][:count]


def summary(judge, groups):
    """The mean grade, its standard error over headlines, and how much the words repeat."""
    edits = [edit for group in groups for edit in group]
    grades = judge.score([edit.marked for edit in edits], [edit.replacement for edit in edits])
    means = [own.mean() for own in np.split(grades, np.cumsum(list(map(len, groups)))[:-1])]
    words = Counter(edit.replacement.lower().split()[-1] for edit in edits)
    error = np.std(means, ddof=1) / len(means) ** 0.5
    return f"{np.mean(means):.3f}", f"{error:.3f}", len(edits), len(words), max(words.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("judge")
    parser.add_argument("--headlines", type=int, default=12)
    options = parser.parse_args()
    crowd, random = crowd_edits(options.headlines), np.random.default_rng(0)
    answers = humor_jax.load(options.model).suggest_each([group[0].original for group in crowd])
    ours = [[parse_edit(x["original"], x["edit"]) for x in a["suggestions"]] for a in answers]
    nouns = sections("harmless.txt")["count nouns"]
    sources = {
        "suggest": ours,
        "The crowd's own edits": crowd,
        "Random harmless nouns": [
            [edit._replace(replacement=str(random.choice(nouns))) for edit in own] for own in ours
        ],
    }
    judge = humor_jax.load(options.judge)
    with (RESULTS / "suggestions/grades.csv").open("w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["edits", "grade", "standard_error", "count", "words", "most_repeats"])
        writer.writerows([name, *summary(judge, groups)] for name, groups in sources.items())


if __name__ == "__main__":
    main()
