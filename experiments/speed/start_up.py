"""What Duluth's fine-tune costs apart from its steps, in this checkout and in another.

    python -m experiments.speed.start_up OTHER_CHECKOUT

The checkouts take turns, under this Python and with caches of their own. `compile` needs the extra
`plan` and the task's data.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from experiments import RESULTS, ROOT
from experiments.speed import commands
from experiments.speed.commands import RECIPE, python
from humor_jax.analysis.tables import markdown
from humor_jax.files import write_json
from humor_jax.runtime import host

FIGURES = {
    "compile": "Compiling all its programs for an H100",
    "command": "A warm command that takes one step on one row",
    "cell": "Each further such cell of a sweep",
}
ONE_ROW = {
    "train": "1,Senate passes <budget/> bill after long debate,nap,1.4",
    "dev": "2,Mayor opens new <bridge/> over the river,sandwich,1.2",
    "test": "3,Scientists find <water/> on a distant moon,socks,1.6",
}


class Checkout:
    def __init__(self, path, options, scratch):
        self.path, self.cells, self.scratch = path.resolve(), options.cells, scratch
        self.settings = [f"--set={setting}" for setting in options.set]
        (scratch / "data").mkdir(parents=True)
        for split, row in ONE_ROW.items():
            (scratch / f"data/{split}.csv").write_text(f"id,original,edit,meanGrade\n{row}\n")

    def compile(self):
        command = python("humor_jax", "plan", RECIPE, "--for=h100", "--json", *self.settings)
        env = commands.environment(self.scratch, self.path)
        printed = subprocess.check_output(command, cwd=self.path, env=env)
        return json.loads(printed)["compile_seconds"]

    def command(self):
        return self._one_step("train", RECIPE)

    def cell(self):
        return (self.sweep(1 + self.cells) - self.sweep(1)) / self.cells

    def sweep(self, cells):
        return self._one_step("sweep", commands.write_grid(self.scratch / "g.yaml", range(cells)))

    def _one_step(self, *arguments):
        settings = f"--data={self.scratch}/data", "--set=train.epochs=1", *self.settings
        return commands.seconds(python("humor_jax", *arguments, *settings), self.scratch, self.path)

    def commit(self):
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.run(command, cwd=self.path, capture_output=True, text=True).stdout.strip()


def compare(checkouts, figures, repeats):
    """Every timing, by figure and checkout."""
    for checkout in checkouts.values() if {"command", "cell"} & {*figures} else ():
        checkout.command()  # These two fill its caches.
        checkout.sweep(1)
    timings = {figure: {name: [] for name in checkouts} for figure in figures}
    for figure in figures:
        for turn in range(repeats):
            for name in sorted(checkouts, reverse=turn % 2):  # Neither always goes first.
                timings[figure][name].append(getattr(checkouts[name], figure)())
    return timings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the root of the other checkout")
    parser.add_argument("--figures", nargs="+", choices=FIGURES, default=list(FIGURES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cells", type=int, default=4, help="further cells to average over")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, default=RESULTS / "start-up.json")
    options = parser.parse_args()
    if not (options.other / "humor_jax").is_dir():
        parser.error(f"{options.other} is not a checkout of humor-jax")

    with tempfile.TemporaryDirectory() as scratch:
        paths = {"other": options.other, "this": ROOT}
        checkouts = {name: Checkout(paths[name], options, Path(scratch, name)) for name in paths}
        commits = {name: checkout.commit() for name, checkout in checkouts.items()}
        timings = compare(checkouts, options.figures, options.repeats)
    facts = {"hardware": host.hardware(), "versions": host.versions(), "settings": options.set}
    write_json(options.out, facts | {"commits": commits, "seconds": timings})
    rows = []
    for figure, seconds in timings.items():
        other, this = median(seconds["other"]), median(seconds["this"])
        rows.append([FIGURES[figure], f"{other:.1f}", f"{this:.1f}", f"{this / other:.2f}"])
    print(markdown(["Median seconds", "Other", "This", "Ratio"], rows), end="")


if __name__ == "__main__":
    main()
