"""Keep a sweep's finished rows in results/GRID.csv."""

import argparse
import csv
from pathlib import Path

from experiments import GRIDS, RESULTS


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
    columns = dict.fromkeys(column for line in lines + kept for column in line)
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(kept, key=lambda line: order.index(line["row"])))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="the sweep's --out")
    parser.add_argument("grid", choices=GRIDS)
    parser.add_argument("--note", default="", help="how the sweep departs from its grid")
    options = parser.parse_args()
    if not (found := options.sweep / "results.csv").exists():
        parser.error(f"{found} does not exist")
    keep(found, RESULTS / f"{options.grid}.csv", options.note)
