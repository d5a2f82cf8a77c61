"""Running the stages of one model. Each stage goes from its config to its finished summary."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import Config
from humor_jax.data.folds import OUT_OF_FOLD_FILE, Folds
from humor_jax.data.profile import describe
from humor_jax.data.seen import Seen
from humor_jax.data.sources import Source, data_kind
from humor_jax.data.splits import Splits
from humor_jax.errors import HumorJaxError
from humor_jax.files import is_remote, staged
from humor_jax.inference.scorers import open_scorer
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.runs import migrations
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.folder import ADAPTED_ENCODER, FOLDS, SELECTION, RunFolder
from humor_jax.runs.stored import open_stored
from humor_jax.runtime import host
from humor_jax.runtime.cluster import is_leader, together
from humor_jax.runtime.devices import Devices
from humor_jax.solvers.heads import solve
from humor_jax.stages.distillation import teach
from humor_jax.stages.job import Job, Stage
from humor_jax.stages.refit import as_chosen, until_chosen
from humor_jax.stages.summary import Summary, summarise, warn_if_no_better_than_constant
from humor_jax.training.adaptation import set_up_adaptation
from humor_jax.training.logger import Callback, labelled
from humor_jax.training.loop import train_loop
from humor_jax.training.setup import Task, set_up

log = logging.getLogger(__name__)


def train_model(
    config: Config,
    source: Source,
    out: RunFolder,
    callbacks: Sequence[Callback],
    rules: migrations.Rules | None = None,
) -> Summary:
    """Run every stage of one model that `out` does not hold yet, and return the last summary."""
    started = time.monotonic()
    with together():
        devices = Devices.choose(config.train.devices, config.train.parallel)
        job = Job.of(config, source, devices, out, rules)
    *earlier, last = job.stages
    if last.config.adapt.epochs and is_remote(out.path):
        raise HumorJaxError("adapt.epochs writes an encoder folder, so --out must be local.")
    if not out.is_finished and is_leader():
        log.info("%s", last.splits.describe())
        if data_kind(source, last.splits.dev) == "sample":
            log.info("The sample is model-written and model-labelled, for trying the tool only.")

    with host.explaining_out_of_memory():
        if out.is_finished or not earlier:
            return fit(job, last, out, callbacks, started)
        with _claimed(job, last, out):  # The earlier stages run in folders inside this one.
            for stage in earlier:
                run, name = out.inner(*stage.folder), "/".join(stage.folder)
                if stage.lesson:
                    teach(stage.lesson, out, job.precision)
                elif stage.kind == "adapt":
                    adapt(job, stage, run, started)
                else:
                    log.info("Stage %s", name)
                    fit(job, stage, run, [labelled(c, stage=name) for c in callbacks], started)
                if not stage.lesson:  # The other stages record their own time in their summaries.
                    started = time.monotonic()
            return fit(job, last, out, callbacks, started)


def fit(
    job: Job, stage: Stage, run: RunFolder, callbacks: Sequence[Callback], started: float
) -> Summary:
    """Fit one stage's model, by gradient descent or by solving, and return its summary."""
    with together():  # Setting up comes first, so that a refusal leaves the folder untouched.
        prepared = None if run.is_finished else _set_up(job, stage, run)
    with _claimed(job, stage, run):
        if prepared is None or run.is_finished:
            log.info("%s has already finished.", run.path)
            return run.summary or {}
        config, rows, pretrained, task = prepared
        if is_leader():
            run.describe_encoder(job.start.pretrained)
            run.record_checksums(ADAPTED_ENCODER)
            run.record_seen((job.inherited | Seen.of(rows.train.edits)).to_bytes())

        if task:
            figures = train_loop(task, run, started, callbacks)
            unseen = _out_of_fold(run, stage.folds, job.precision) if stage.folds else None
        else:
            figures, unseen = solve(
                config, rows, pretrained, job.devices, run, callbacks, stage.folds
            )
            figures["wall_seconds"] = time.monotonic() - started

        is_baseline = not (task or config.cacheable)
        if stage.kind == "fit" and not is_baseline and is_leader():
            warn_if_no_better_than_constant(rows, figures["dev"])
        files, summary = describe(stage.splits), summarise(job, stage, run, figures)
        if stage.folds and unseen is not None:
            summary["folds"], files[OUT_OF_FOLD_FILE] = stage.folds.report(unseen)
        _finish(run, summary, files)
        return run.summary or summary


def adapt(job: Job, stage: Stage, run: RunFolder, started: float) -> None:
    """Train the masked language model, and write its encoder beside the stage's folder."""
    pretrained, folder = job.start.pretrained, Path(run.path.parent / ADAPTED_ENCODER)
    with _claimed(job, stage, run):
        if not run.is_finished:
            log.info("Adapting %s to the original headlines.", pretrained.name)
            task = set_up_adaptation(job.config_of(stage), stage.splits, pretrained, job.devices)
            _finish(run, train_loop(task, run, started), {})
        with together():
            if is_leader() and not folder.exists():
                params = run.checkpoints.read("best", run.checkpoints.steps("best")[-1]).arrays
                with staged(folder) as scratch:
                    scratch.mkdir()
                    pretrained.save_inputs(scratch)
                    pretrained.save_weights(scratch, dict(params))


def _set_up(
    job: Job, stage: Stage, run: RunFolder
) -> tuple[Config, Splits, Pretrained, Task | None]:
    """Return the config, the rows, the encoder and the task that a stage is fitted with.

    They include what earlier stages produced: a teacher's grades, an adapted encoder, or the
    settings that were chosen on dev. The task is None for a head that is fitted in closed form.
    """
    config, pretrained = job.config_of(stage), job.start.pretrained
    lesson = stage.lesson
    rows = lesson.splits(teach(lesson, run, job.precision)) if lesson else stage.fitted
    if config.adapt.epochs:
        pretrained = HuggingFaceFolder(run.path / ADAPTED_ENCODER)
    selection = run.inner(SELECTION).summary if stage.kind == "refit" else None
    if selection:
        log.info("Refitting on train and dev.")
        config = as_chosen(config, selection)
    if config.head_type.solved:
        return config, rows, pretrained, None
    params, stores_encoder = job.start.params, job.start.is_from_another_run
    task = set_up(config, rows, pretrained, job.devices, params, stores_encoder)
    if selection:
        task = until_chosen(task, config, stage.splits, selection)
    return config, rows, pretrained, task


def _out_of_fold(run: RunFolder, folds: Folds, precision: str) -> NDArray:
    """Grade each training edit with the model of the fold that left it out.

    These grades are unbiased, because each fold's checkpoint was selected on dev and not on them.
    """
    grades = np.full(folds.numbers.shape, np.nan)
    for fold in folds.used:
        scorer = open_scorer(open_stored(run.path / FOLDS / str(fold)), precision)
        rows = folds.has_edit_in(fold)
        (own,) = scorer.grade_rows([folds.train.take(np.flatnonzero(rows))], DiskStore())
        grades[folds.numbers == fold] = own[folds.numbers[rows].ravel() == fold]
    return grades.ravel()


@contextmanager
def _claimed(job: Job, stage: Stage, run: RunFolder) -> Iterator[None]:
    """Have the first process lock the folder, which must be new or hold this same run."""
    with ExitStack() as lock:
        with together():  # If the first process is refused, the others fail with it.
            facts: dict[str, Any] = {
                "format": job.rules.format,
                "data": {
                    "name": job.source.name,
                    "fingerprint": stage.fingerprint,
                },
                "encoder": job.start.facts,
                "precision": job.precision,
                "versions": host.versions(),
            }
            if stage.kind == "refit":
                facts["refit"] = {"dev_rows": len(stage.splits.dev)}
            if is_leader():
                kind = "adaptation" if stage.kind == "adapt" else "run"
                lock.enter_context(run.claim(stage.config, kind, facts))
        yield


def _finish(run: RunFolder, summary: Summary, files: dict[str, bytes]) -> None:
    with together():
        if is_leader():
            run.finish(summary, files)
