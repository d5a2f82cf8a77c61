"""Measure how grammatical, funny and varied the edits in results/suggestions/readings.csv are.

    python -m experiments.accuracy.suggestions JUDGE

That file holds the top five edits that `fast` suggested for 20 unseen headlines, with a language
model's verdict on the grammar of each. JUDGE is the model that grades how funny they are. It should
have another encoder than `fast`, such as `fast` trained with encoder.name=all-MiniLM-L6-v2,
data.funlines=false and data.limit=5000. For comparison, JUDGE also grades 200 edits that people
wrote for other headlines, which are drawn from Humicroedit's dev split.
"""

import sys

import numpy as np
import pandas as pd

import humor_jax
from experiments import RESULTS
from humor_jax.data.sources import open_source
from humor_jax.data.splits import evaluation_rows


def crowd_edits(count):
    edits = evaluation_rows(open_source(None), "dev")[0].edits
    drawn = [edits[i] for i in np.random.default_rng(0).permutation(len(edits))[:count]]
    rows = [("crowd", edit.headline, edit.marked, edit.replacement) for edit in drawn]
    return pd.DataFrame(rows, columns=["source", "headline", "original", "edit"])


def summary(edits):
    """Summarise edits. The standard error is over headlines, as one headline's edits are alike."""
    means = edits.groupby("headline")["judged"].mean()
    words = edits["edit"].str.lower().str.split().str[-1].value_counts()
    return pd.Series(
        {
            "edits": len(edits),
            "grammatical": edits["grammatical"].mean(),
            "judged_grade": means.mean(),
            "standard_error": means.sem(),
            "distinct_words": len(words),
            "most_repeats": words.max(),
        }
    )


def main(judge):
    read = pd.read_csv(RESULTS / "suggestions/readings.csv", keep_default_na=False)
    read["headline"] = read["original"].str.replace("<|/>", "", regex=True)
    edits = pd.concat([read, crowd_edits(200)])
    edits["judged"] = humor_jax.load(judge).score(edits["original"], edits["edit"])
    table = edits.groupby("source", sort=False).apply(summary)
    table.to_csv(RESULTS / "suggestions/grades.csv", float_format="%.3g")
    print(table)


if __name__ == "__main__":
    main(*sys.argv[1:])
