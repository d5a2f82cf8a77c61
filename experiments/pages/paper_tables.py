"""The tables of docs/paper-tables.md, which show each published figure beside ours."""

from functools import cache

from experiments import GRIDS, RESULTS
from experiments.accuracy.record_sweep import read
from experiments.pages.results import answers_of, ranked, summaries
from humor_jax.analysis.statistics import correlations
from humor_jax.analysis.tables import markdown
from humor_jax.config.recipes import load_recipe
from humor_jax.data.sources import open_source
from humor_jax.sweeps.grid import load_grid

recipe = cache(load_recipe)


def named_result(row, results):
    """The name of a recorded recipe that has the settings of one of the row's candidates."""

    def settings(config):
        return config.model_dump(exclude={"description": True, "train": {"seed"}})

    own = [settings(candidate.cells[0].recipe) for candidate in row.candidates]
    return next((name for name in results if settings(recipe(name)) in own), None)


def grid_table(name, results):
    """Return a grid's table, with each published figure beside ours.

    Our figure comes from the grid's recorded sweep. Failing that, it comes from the recorded run of
    a recipe with the row's settings. If there is neither, the row says "not run".
    """
    chosen = {
        line["row"]: line for line in read(RESULTS / f"{name}.csv") if line["status"] == "selected"
    }
    rows = []
    for row in load_grid(GRIDS[name], {}):
        metric = "accuracy" if "accuracy" in row.published else "rmse"
        published = row.published[metric]
        cells = [row.name, metric, f"{published:.4f}".removesuffix("0")]
        if line := chosen.get(row.name):
            mean, spread = line[f"test_{metric}"], line[f"test_{metric}_sd"]
            seeds = "one seed" if line["seeds"] == "1" else ""
            how = [line["encoder"], line["precision"], seeds, line["settings"]]
        elif named := named_result(row, results):
            mean, spread = f"{results[named]['test'][metric]:.4f}", None
            how = [
                f"one seed of [`{named}`](results.md)",
                results[named]["note"] and "see its note",
            ]
        else:
            rows.append([*cells, "not run", "", ""])
            continue
        rows.append(
            [
                *cells,
                f"{mean} ± {spread}" if spread else mean,
                f"{float(mean) - published:+.4f}",
                ", ".join(filter(None, how)),
            ]
        )
    headings = ["Row", "Metric", "Published", "Ours", "Difference", "Run with"]
    columns = len(headings) if any(row[-1] for row in rows) else headings.index("Difference")
    return markdown(headings[:columns], [row[:columns] for row in rows])


def agreement_table(gold, results):
    """Correlate the grades of the judges and the recorded recipes, leaving out constant models."""
    grades = {"judges": gold.grades[:, 0]}
    grades |= {name: answers_of(name, gold) for name in ranked(results) if name in results}
    grades = {name: values for name, values in grades.items() if values.min() < values.max()}
    rows = [
        [name, *("" if r is None else f"{r:.2f}" for r in row)]
        for name, row in zip(grades, correlations(grades), strict=True)
    ]
    return markdown(["", *grades], rows)


def blocks(data=None):
    results = summaries()
    agreement = agreement_table(open_source(data).read(1, "test"), results)
    return {name: grid_table(name, results) for name in GRIDS} | {"agreement": agreement}
