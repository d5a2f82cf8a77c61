"""Keep a sweep's finished rows in results/GRID.csv, and show every row beside the paper's."""

import argparse
import csv
from functools import cache
from pathlib import Path

from experiments.record import RESULTS
from humor_jax.analysis.tables import markdown
from humor_jax.config.recipes import load_recipe
from humor_jax.sweeps.grid import load_grid

GRIDS = {path.stem: path for path in sorted(RESULTS.parent.glob("grids/*.yaml"))}
recipe = cache(load_recipe)


def read(table):
    if not table.exists():
        return []
    with table.open(newline="") as file:
        return list(csv.DictReader(file))


def keep(new, table, note=""):
    """Rows that the sweep concluded replace the table's, so sweeps can fill it a part each."""
    lines = read(new)
    for line in lines if note else ():
        line["settings"] = ", ".join(filter(None, [line["settings"], note]))
    concluded = {line["row"] for line in lines if line["status"] == "selected"}
    kept = [line for line in read(table) if line["row"] not in concluded]
    kept += [line for line in lines if line["row"] in concluded]
    order = [line["row"] for line in lines]
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, lines[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(kept, key=lambda line: order.index(line["row"])))


def named_result(row, results):
    """The recipe that was run with the settings of one of the row's cells, if any was."""

    def settings(config):
        return config.model_dump(exclude={"description": True, "train": {"seed"}})

    own = [settings(candidate.cells[0].recipe) for candidate in row.candidates]
    return next((name for name in results if settings(recipe(name)) in own), None)


def section(name, results):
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
    return f"## {name}\n\n`humor-jax sweep experiments/grids/{name}.yaml --out DIR`\n\n" + markdown(
        headings[:columns], [row[:columns] for row in rows]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="the sweep's --out")
    parser.add_argument("grid", choices=GRIDS)
    parser.add_argument("--note", default="", help="how the sweep departs from its grid")
    options = parser.parse_args()
    if not (found := options.sweep / "results.csv").exists():
        parser.error(f"{found} does not exist")
    keep(found, RESULTS / f"{options.grid}.csv", options.note)
