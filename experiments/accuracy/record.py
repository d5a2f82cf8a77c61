"""Score a finished run on test, once its settings are final, and keep it in results/NAME."""

import argparse
from pathlib import Path

from experiments import RESULTS
from humor_jax.data import submissions
from humor_jax.data.sources import open_source
from humor_jax.data.splits import evaluation_rows
from humor_jax.files import require_vacant, write_json, write_text
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.folder import RunFolder
from humor_jax.runs.held_out import seen_by
from humor_jax.runs.stored import open_stored
from humor_jax.runtime import host


def without_folders(value):
    """Cut each absolute path in a summary to its last part. The rest is local to one machine."""
    if isinstance(value, dict):
        return {key: without_folders(part) for key, part in value.items()}
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("name")
    parser.add_argument("--commit", required=True, help="the commit that trained the run")
    parser.add_argument("--cpu", help="the processor's generation, if its own name leaves that out")
    parser.add_argument("--note", default="", help="how the run departs from its recipe")
    options = parser.parse_args()
    folder, run = RESULTS / options.name, RunFolder(options.run)
    require_vacant(folder)
    if run.summary is None:
        parser.error(f"{options.run} has not finished")

    host.prepare()
    tables = evaluation_rows(open_source(None), "test")
    stored = open_stored(run.path)
    if any(seen_by(stored).holds(rows).any() for rows in tables):
        parser.error(f"{options.run} has trained on test rows")
    grades = open_scorer(stored).grade_rows(tables, DiskStore())
    for rows, part in zip(tables, grades, strict=True):
        text = submissions.to_csv(rows, {"pred": rows.answers(part)})
        write_text(folder / submissions.file_name(rows.subtask), text)
    test = {}
    for rows in tables:  # The figures come from the written files, so that anyone can check them.
        ((_, answers),) = submissions.read_answers(
            folder / submissions.file_name(rows.subtask), [rows]
        )
        test |= rows.judge(answers)
    facts = {"commit": options.commit, "note": options.note, "test": test}
    config = run.config.model_dump(mode="json")
    summary = without_folders({**facts, **run.summary, "config": config})
    if options.cpu:
        summary["hardware"] += f", {options.cpu}"
    write_json(folder / "summary.json", summary)
    print(test)


if __name__ == "__main__":
    main()
