"""Copy the finished rows of a sweep's tables into experiments/results/GRID.csv."""

import argparse
import csv
from pathlib import Path

from experiments import GRIDS, RESULTS


def read(table):
    if not table.exists():
        return []
    with table.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write(table, columns, lines):
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(lines)


def is_concluded(line):
    """Whether this candidate was selected on dev and, if the table has test columns, was tested."""
    tested = [line[column] for column in ("test_rmse", "test_accuracy") if column in line]
    return line["status"] == "selected" and (any(tested) or not tested)


def keep(new, table, note=""):
    """Copy into the CSV file `table` each grid row that has a concluded candidate in `new`.

    The other rows of `table` stay, so several sweeps can each fill a part of it.
    """
    lines = read(new)
    for line in lines if note else ():
        line["settings"] = ", ".join(filter(None, [line["settings"], note]))
    concluded = {line["row"] for line in lines if is_concluded(line)}
    if not concluded:
        return
    kept = [line for line in read(table) if line["row"] not in concluded]
    kept += [line for line in lines if line["row"] in concluded]
    order = list(dict.fromkeys(line["row"] for line in lines + kept))
    columns = dict.fromkeys(column for line in lines + kept for column in line)
    write(table, columns, sorted(kept, key=lambda line: order.index(line["row"])))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="the sweep's --out")
    parser.add_argument("grids", nargs="+", choices=GRIDS, help="the grids that were swept")
    parser.add_argument("--note", default="", help="how the sweep departs from its grids")
    options = parser.parse_args()
    tables = {grid: options.sweep / grid / "results.csv" for grid in options.grids}
    if len(tables) == 1 and (own := options.sweep / "results.csv").exists():
        tables = dict.fromkeys(tables, own)  # The sweep of a single grid has no subfolder.
    for table in tables.values():
        if not table.exists():
            parser.error(f"{table} does not exist")
    for grid, table in tables.items():
        keep(table, RESULTS / f"{grid}.csv", options.note)


if __name__ == "__main__":
    main()
