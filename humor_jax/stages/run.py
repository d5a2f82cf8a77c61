"""Running one model's stages, each from its config to its summary."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import Config
from humor_jax.data.folds import OUT_OF_FOLD_FILE, Folds
from humor_jax.data.metrics import Metrics, selection_error, selection_metric
from humor_jax.data.profile import describe
from humor_jax.data.seen import Seen
from humor_jax.data.sources import data_kind
from humor_jax.data.splits import Splits
from humor_jax.errors import HumorJaxError
from humor_jax.files import is_remote, staged
from humor_jax.inference.scorers import open_scorer
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.folder import ADAPT, ADAPTED_ENCODER, FOLDS, SELECTION, RunFolder
from humor_jax.runs.stored import open_stored
from humor_jax.runtime import host
from humor_jax.runtime.cluster import is_leader, together
from humor_jax.solvers.heads import solve
from humor_jax.stages.job import Job, Stage, with_precision
from humor_jax.stages.refit import as_chosen, held_out_figures, until_chosen
from humor_jax.training.adaptation import set_up_adaptation
from humor_jax.training.logger import Callback, labelled
from humor_jax.training.loop import train_loop
from humor_jax.training.setup import set_up
from humor_jax.training.task import Task

log = logging.getLogger(__name__)

Summary = dict[str, Any]
# What is left of a run once the devices are free. It must be called, and any thread may call it.
Conclude = Callable[[], Summary]


def train_model(
    job: Job, out: RunFolder, callbacks: Sequence[Callback], started: float
) -> Conclude:
    """Train in `out`, or resume there, or find it finished."""
    *earlier, last = job.stages
    if last.config.adapt.epochs and is_remote(out.path):
        raise HumorJaxError("adapt.epochs writes an encoder folder, so --out must be local.")
    with ExitStack() as held, host.explaining_out_of_memory():
        if earlier and not out.is_finished:
            _claim(job, last, out, held)
            for stage in earlier:
                run = out.inner(*stage.folder)
                if stage.kind == "adapt":
                    _adapt(job, stage, run, started)
                else:
                    name = "/".join(stage.folder)
                    log.info("Stage %s", name)
                    own = [labelled(callback, stage=name) for callback in callbacks]
                    _fit(job, stage, run, own, started)()
                started = time.monotonic()
        return _fit(job, last, out, callbacks, started)


def _fit(
    job: Job, stage: Stage, run: RunFolder, callbacks: Sequence[Callback], started: float
) -> Conclude:
    """Fit a model by gradient or by solving. Its step compiles while the folder is claimed."""
    with ExitStack() as held:
        with together():
            is_finished = run.is_finished
            if not is_finished:
                config, pretrained, task = _set_up(job, stage, run)
                if task and not run.has_progress:
                    held.callback(task.programs.cancel)
                    task.start_compiling()
        _claim(job, stage, run, held)
        if is_finished or run.is_finished:
            log.info("%s has already finished.", run.path)
            return lambda: run.summary or {}
        if is_leader():
            run.describe_encoder(job.start.pretrained)
            run.record_checksums(ADAPTED_ENCODER)
            run.record_seen((job.inherited | Seen.of(stage.fitted.train.edits)).to_bytes())
        saving = held.enter_context(ExitStack())
        if task:
            result = train_loop(task, run, started, callbacks, saving)
            unseen = _out_of_fold(run, stage.folds, job.precision) if stage.folds else None
        else:
            rows, devices = stage.fitted, job.devices
            result, unseen = solve(config, rows, pretrained, devices, run, callbacks, stage.folds)
            result["wall_seconds"] = time.monotonic() - started
        if stage.kind == "fit" and (result["steps"] or config.cacheable):  # Not the baseline.
            _compare_with_baseline(stage.splits, result["dev"])
        claim = held.pop_all()

    def conclude() -> Summary:
        with claim:
            files, summary = describe(stage.splits), _summary(job, stage, run, result)
            if stage.folds and unseen is not None:
                summary["folds"], files[OUT_OF_FOLD_FILE] = stage.folds.report(unseen)
            saving.close()
            _finish(run, summary, files)
            return run.summary or summary

    return conclude


def _set_up(job: Job, stage: Stage, run: RunFolder) -> tuple[Config, Pretrained, Task | None]:
    """What a stage fits, given what earlier stages made. A solved head has no task."""
    config, pretrained = with_precision(stage.config, job.precision), job.start.pretrained
    if config.adapt.epochs:
        pretrained = HuggingFaceFolder(run.path / ADAPTED_ENCODER)
    selection = run.inner(SELECTION).summary if stage.kind == "refit" else None
    if selection:
        log.info("Refitting on train and dev.")
        config = as_chosen(config, selection)
    if config.head_type.solved:
        return config, pretrained, None
    task = set_up(config, stage.fitted, pretrained, job.devices, job.start.params)
    if selection:
        task = until_chosen(task, config, stage.splits, selection)
    return config, pretrained, task


def _adapt(job: Job, stage: Stage, run: RunFolder, started: float) -> None:
    """Train the masked language model, and write its encoder beside the stage's folder."""
    pretrained, folder = job.start.pretrained, Path(run.path.parent / ADAPTED_ENCODER)
    with ExitStack() as held:
        _claim(job, stage, run, held)
        if not run.is_finished:
            log.info("Adapting %s to the original headlines.", pretrained.name)
            config = with_precision(stage.config, job.precision)
            task = set_up_adaptation(config, stage.splits, pretrained, job.devices)
            _finish(run, train_loop(task, run, started), {})
        with together():
            if is_leader() and not folder.exists():
                params = run.checkpoints.read("best", run.checkpoints.steps("best")[-1]).arrays
                with staged(folder) as scratch:
                    scratch.mkdir()
                    pretrained.save_inputs(scratch)
                    pretrained.save_weights(scratch, dict(params))


def _out_of_fold(run: RunFolder, folds: Folds, precision: str) -> NDArray:
    """Dev chose each fold's step, so the rows that a fold left out chose nothing."""
    grades = np.full(folds.numbers.shape, np.nan)
    for fold in folds.used:
        scorer = open_scorer(open_stored(run.path / FOLDS / str(fold)), precision)
        rows = folds.has_edit_in(fold)
        (own,) = scorer.grade_rows([folds.train.take(np.flatnonzero(rows))], DiskStore())
        grades[folds.numbers == fold] = own[folds.numbers[rows].ravel() == fold]
    return grades.ravel()


def _claim(job: Job, stage: Stage, run: RunFolder, held: ExitStack) -> None:
    """The leader holds the folder until `held` is closed."""
    with together():
        facts: dict[str, Any] = {
            "format": job.rules.format,
            "data": {
                "name": job.source.name,
                "fingerprint": stage.splits.fingerprint(stage.config),
            },
            "encoder": job.start.facts,
            "precision": job.precision,
            "versions": host.versions(),
        }
        if stage.kind == "refit":
            facts["refit"] = {"dev_rows": len(stage.splits.dev)}
        if is_leader():
            kind = "adaptation" if stage.kind == "adapt" else "run"
            held.enter_context(run.claim(stage.config, kind, facts))


def _summary(job: Job, stage: Stage, run: RunFolder, result: Summary) -> Summary:
    """A stage's time includes that of the stages before it, in this sitting or in earlier ones."""
    splits, train, facts = stage.splits, stage.fitted.train, run.facts
    inner = [run.inner(FOLDS, str(fold)) for fold in (stage.folds.used if stage.folds else [])]
    inner += [run.inner(ADAPT)] if stage.config.adapt.epochs else []
    summary = dict(result)
    if stage.kind == "refit":
        inner.append(run.inner(SELECTION))
        summary |= held_out_figures(inner[-1].summary or {}) | {"refit": facts["refit"]}
    seconds = sum(earlier["wall_seconds"] for folder in inner if (earlier := folder.summary))
    return summary | {
        "wall_seconds": round(result["wall_seconds"] + seconds, 1),
        "precision": job.precision,
        "hardware": host.hardware(),
        "data": {
            "format": job.rules.format,
            "kind": data_kind(job.source, splits.dev),
            "fingerprint": facts["data"]["fingerprint"],
            "train_rows": len(train),
            "funlines_rows": int(train.sources.sum()),
            "inherited_rows": len(job.inherited),
            "dev_rows": len(splits.dev),
            "dev_rows_left_out": splits.dev_left_out,
            "ungraded_rows": splits.ungraded,
            "dev_held_out_from_train": splits.dev_is_held_out,
        },
        "encoder": job.start.facts,
        "versions": host.versions(),
    }


def _finish(run: RunFolder, summary: Summary, files: dict[str, bytes]) -> None:
    with together():
        if is_leader():
            run.finish(summary, files)


def _compare_with_baseline(splits: Splits, dev: Metrics) -> None:
    mean = np.full(len(splits.dev.edits), splits.train.grades.mean(), np.float32)
    constant = splits.dev.evaluate(mean)
    if is_leader() and selection_error(dev) >= selection_error(constant):
        name = selection_metric(constant)
        log.warning(
            "This model is no better than the constant baseline, which gives every edit the mean "
            "grade: its dev %s is %.4f, and the baseline's %.4f.",
            *(name, dev[name] or 0, constant[name] or 0),
        )
