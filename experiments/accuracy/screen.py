"""Compare frozen encoders by cross-validation and on dev, alone and as members of a stack.

    python -m experiments.accuracy.screen --out runs/screen [--only NAME]...

Every candidate is a kernel head with the same width and ridge penalty, trained without FunLines.
Its figures go into results/screen.csv, and its out-of-fold grades go into results/screen. Keeping
those grades lets candidates that were run on different machines be stacked.
"""

import argparse
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from experiments import RESULTS
from humor_jax.analysis.tables import markdown
from humor_jax.batching.views import make_views
from humor_jax.benchmark.arithmetic import forward_flops
from humor_jax.config.recipes import load_recipe
from humor_jax.data.folds import OUT_OF_FOLD_FILE
from humor_jax.data.metrics import rmse
from humor_jax.data.sources import open_source
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.opening import open_pretrained
from humor_jax.runtime.allocator import restart_with_huge_pages
from humor_jax.solvers.stacking import fit_weights
from humor_jax.stages.recipe import train_recipe

TABLE, GRADES = RESULTS / "screen.csv", RESULTS / "screen"
SHARED = {
    "data.funlines": False,
    "data.folds": 20,
    "kernel.widths": [0.9],
    "kernel.ridges": [1.0],
    "train.precision": "bfloat16",
}


def bands(*rows):
    return [{"pool": pool, "depth": [low, high], "weight": w} for pool, low, high, w in rows]


SPAN = ("span", 0, 0.17, 0.15), ("span", 0.25, 0.42, 0.2), ("span", 0.5, 0.75, 0.3)
HEADLINE, LAST = ("headline", 0.42, 0.75, 0.2), ("last", 0.42, 0.75, 0.15)


def masked(name):
    return {"encoder.name": name, "head.bands": load_recipe("best").members["large"].head.bands}


def causal(name, template="Headline: {headline}", last=True):
    pools = bands(*SPAN, HEADLINE, *[LAST] * last)
    return {"encoder.name": name, "views.template": template, "head.bands": pools}


SMALL = "SmolLM2-135M-Instruct"
ECHO = "Headline: {headline}\n{span} became {edit}"
CANDIDATES = {
    "roberta-base": masked("roberta-base"),
    "roberta-large": masked("roberta-large"),
    "xlm-roberta-base": masked("xlm-roberta-base"),
    "1.7B": causal("SmolLM2-1.7B-Instruct", ECHO),
    "360M": causal("SmolLM2-360M-Instruct", ECHO),
    "gpt2": causal("gpt2", ECHO),
    "135M-echo": causal(SMALL, ECHO),
    "135M-twice": causal(SMALL, "Headline: {headline}\nAgain: {headline}", last=False),
    "135M-original": causal(SMALL, "Headline: {original}\nEdited: {headline}"),
    "135M-asked": causal(SMALL, "Headline: {headline}\nThis is so"),
    "135M": causal(SMALL),
    "135M-no-last": causal(SMALL, last=False),
    "135M-surprise": {
        **{"encoder.kind": "surprise", "encoder.name": SMALL, "views.feature": "original"},
        **{"views.template": "Headline: {headline}", "head.bands": bands(("span", 0, 0, 1))},
    },
}
STACKS = {
    "`roberta-base`": ["roberta-base"],
    "`roberta-large` and `1.7B`": ["roberta-large", "1.7B"],
}


def gigaflops(config, edits):
    """Count the GFLOP of the encoder's matrix products for an average row."""
    pretrained = open_pretrained(config.encoder)
    architecture = pretrained.architecture
    layers = Siamese.of(config, architecture).as_far_as_read().execution.layers
    lengths = make_views(edits, config.views, pretrained.tokenizer).lengths
    flops = forward_flops(replace(architecture, layers=layers or architecture.layers), lengths)
    if config.encoder.kind == "surprise":
        flops += 2 * architecture.size * architecture.vocabulary * lengths.sum()
    return flops / len(edits) / 1e9


def screen(name, out):
    config = load_recipe("fast", SHARED | CANDIDATES[name])
    summary = train_recipe(config, None, out)
    grades = pd.read_csv(out / OUT_OF_FOLD_FILE, usecols=["id", "fold", "pred"])
    grades.round(4).to_csv(GRADES / f"{name}.csv", index=False, lineterminator="\n")
    source, table = open_source(None), pd.read_csv(TABLE, index_col="name")
    table.loc[name] = {
        "gigaflops": round(gigaflops(config, source.read(1, "dev").edits), 1),
        "folds_rmse": round(folds_rmse(source.read(1, "train"), grades.pred, grades.fold), 4),
        "dev_rmse": round(summary["dev"]["rmse"], 4),
    }
    table.sort_values("folds_rmse").to_csv(TABLE, lineterminator="\n")


def folds_rmse(train, grades, folds):
    """Return the mean of the folds' RMSEs. A run's summary differs: it pools all the errors."""
    gold, grades, folds = train.grades.ravel(), np.asarray(grades), np.asarray(folds)
    return np.mean([rmse(gold[folds == fold], grades[folds == fold]) for fold in np.unique(folds)])


def pair_accuracy(rows, grades):
    """Return the accuracy over all pairs of one headline's edits whose gold grades differ."""
    gold, groups = rows.grades.ravel(), pd.Series(rows.headlines()).groupby(rows.headlines())
    first, second = np.array([p for g in groups.indices.values() for p in combinations(g, 2)]).T
    wanted = np.sign(gold[first] - gold[second])
    return (np.sign(grades[first] - grades[second]) == wanted)[wanted != 0].mean()


def stacked(train, members):
    """Stack the members' out-of-fold grades, and return "RMSE / accuracy" for the table."""
    columns = np.stack([member.pred for member in members], axis=1)
    weights, bias = fit_weights(columns, train.grades.ravel(), "stack")
    grades = columns @ weights + bias
    return f"{folds_rmse(train, grades, members[0].fold):.4f} / {pair_accuracy(train, grades):.3f}"


def table(train):
    kept = {
        path.stem: pd.read_csv(path, dtype={"id": str}, index_col="id").loc[list(train.ids)]
        for path in GRADES.glob("*.csv")
    }
    lines, rows = pd.read_csv(TABLE, index_col="name"), []
    for name, line in lines.iterrows():
        cells = [f"{line.gigaflops:.1f}", f"{line.folds_rmse:.4f}", f"{line.dev_rmse:.4f}"]
        for others in STACKS.values():
            members = [kept.get(member) for member in dict.fromkeys([*others, name])]
            cells.append("not run" if any(m is None for m in members) else stacked(train, members))
        rows.append([f"`{name}`", *cells])
    rows += [
        [f"`{n}`", "", *["not run"] * (2 + len(STACKS))] for n in CANDIDATES if n not in lines.index
    ]
    return markdown(["Encoder", "GFLOP", "Folds", "Dev", *(f"With {s}" for s in STACKS)], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="where the runs are kept")
    parser.add_argument("--only", action="append", choices=CANDIDATES, help="run just these")
    options = parser.parse_args()
    for name in options.only or CANDIDATES:
        screen(name, options.out / name)


if __name__ == "__main__":
    restart_with_huge_pages()
    main()
