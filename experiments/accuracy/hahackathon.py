"""Score a run on HaHackathon's test split, once its settings are final, and keep the result."""

import argparse
import json

from experiments import RESULTS
from experiments.accuracy.record import without_folders
from humor_jax.analysis.statistics import bootstrap
from humor_jax.analysis.tables import markdown
from humor_jax.api.recorded_data import source_for
from humor_jax.data import submissions
from humor_jax.files import require_vacant, write_json, write_text
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.held_out import unseen_split
from humor_jax.runs.stored import StoredModel, open_stored
from humor_jax.runtime import host

FOLDER = RESULTS / "hahackathon"
# "stack" is not a recipe, but the ensemble of the runs of jokes-lora and jokes-large.
RECIPES = "stack", "jokes-lora", "jokes-large", "jokes", "baseline"
# For each column of grades, its task and the metrics that are shown.
TASKS = {"humor_rating": ("rating", ["rmse"]), "is_humor": ("detection", ["f1", "accuracy"])}


def table():
    rows = []
    for recipe in RECIPES:
        cells = [f"`{recipe}`"]
        for task, metrics in TASKS.values():
            path = FOLDER / f"{recipe}-{task}/summary.json"
            if not path.exists():
                cells += ["", *["not run"] * len(metrics)]
                continue
            summary = json.loads(path.read_text())
            cells.append(f"{summary['dev'][metrics[0]]:.4f}")
            form = "{value:.4f} [{low:.3f}, {high:.3f}]"
            cells += [form.format(**summary["test"][metric]) for metric in metrics]
        rows.append(cells)
    return markdown(["Recipe", "Dev RMSE", "Test RMSE", "Dev F1", "Test F1", "Test accuracy"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("--commit", required=True, help="the commit that trained the run")
    parser.add_argument("--data", help="the data's folder, which an ensemble does not record")
    options = parser.parse_args()
    host.prepare()
    stored = open_stored(options.run)
    folder = FOLDER / f"{options.recipe}-{TASKS[stored.data.columns.grade][0]}"
    require_vacant(folder)

    (rows,), left_out, _ = unseen_split(stored, source_for(stored, options.data), "test")
    (grades,) = open_scorer(stored).grade_rows([rows], DiskStore())
    write_text(folder / "test.csv", submissions.to_csv(rows, {"pred": grades}))
    # The grades are rounded as they are in the file, so that anyone can check the figures.
    draws = bootstrap(rows, grades.astype(float).round(6))
    test = {m: found._asdict() for m in draws.by_seed if (found := draws.interval(m))}
    facts = {"commit": options.commit, "test_rows": len(rows), "test_rows_left_out": left_out}
    # The run's time is not kept, because it depends on what the feature cache already held.
    kept = {key: value for key, value in stored.summary.items() if key != "wall_seconds"}
    summary = {**facts, "test": test, **kept}
    if isinstance(stored, StoredModel):
        summary["config"] = stored.config.model_dump(mode="json")
    write_json(folder / "summary.json", without_folders(summary))
    print(test)


if __name__ == "__main__":
    main()
