"""Assembling the summary.json of a stage that has been fitted."""

import logging
from typing import Any

import numpy as np

from humor_jax.data.metrics import Metrics, selection_error, selection_metric
from humor_jax.data.sources import data_kind
from humor_jax.data.splits import Splits
from humor_jax.runs.folder import ADAPT, FOLDS, SELECTION, RunFolder
from humor_jax.runtime import host
from humor_jax.stages.job import Job, Stage
from humor_jax.stages.refit import held_out_figures

log = logging.getLogger(__name__)

Summary = dict[str, Any]


def summarise(job: Job, stage: Stage, run: RunFolder, figures: Summary) -> Summary:
    """Add the facts about the data and the machine to the `figures` of the loop or the solver.

    The wall time includes that of the earlier stages, even if they ran before a resume.
    """
    splits, train, facts = stage.splits, stage.fitted.train, run.facts
    earlier = [run.inner(FOLDS, str(fold)) for fold in (stage.folds.used if stage.folds else [])]
    earlier += [run.inner(ADAPT)] if stage.config.adapt.epochs else []
    summary = dict(figures)
    if stage.kind == "refit":
        earlier.append(run.inner(SELECTION))
        summary |= held_out_figures(earlier[-1].summary or {}) | {"refit": facts["refit"]}
    if stage.lesson:
        train, summary["distill"] = splits.train, stage.lesson.facts
        if stage.lesson.held_back:  # An interval around the teacher's grades would be too narrow.
            summary["interval"] = None
    seconds = sum(found["wall_seconds"] for folder in earlier if (found := folder.summary))
    # Humicroedit is recognised by its whole dev split, and the run may have used only a part.
    whole_dev = job.source.read(stage.config.data.subtask, "dev") or splits.dev
    return summary | {
        "wall_seconds": round(figures["wall_seconds"] + seconds, 1),
        "precision": job.precision,
        "hardware": host.hardware(),
        "data": {
            "format": job.rules.format,
            "kind": data_kind(job.source, whole_dev),
            "fingerprint": facts["data"]["fingerprint"],
            "train_rows": len(train),
            "funlines_rows": int(train.sources.sum()),
            "inherited_rows": len(job.inherited),
            "dev_rows": len(splits.dev),
            "dev_rows_left_out": splits.dev_left_out,
            "ungraded_rows": splits.ungraded,
            "left_out": splits.left_out,
            "dev_held_out_from_train": splits.dev_is_held_out,
        },
        "encoder": job.start.facts,
        "versions": host.versions(),
    }


def warn_if_no_better_than_constant(splits: Splits, dev: Metrics) -> None:
    mean = np.full(len(splits.dev.edits), splits.train.grades.mean(), np.float32)
    constant = splits.dev.evaluate(mean)
    if selection_error(dev) >= selection_error(constant):
        name = selection_metric(constant)
        log.warning(
            "This model is no better than the constant baseline, which gives every row the mean "
            "grade: its dev %s is %.4f, and the baseline's is %.4f.",
            *(name, dev[name] or 0, constant[name] or 0),
        )
