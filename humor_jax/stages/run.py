"""One model's run, from its config to its summary."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import Config
from humor_jax.data.folds import OUT_OF_FOLD_FILE, Folds
from humor_jax.data.profile import describe
from humor_jax.data.seen import SEEN_FILE, Seen
from humor_jax.data.sources import Source, data_kind
from humor_jax.data.splits import Splits
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, is_remote, staged
from humor_jax.inference.scorers import open_scorer
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.folder import RunFolder
from humor_jax.runs.held_out import SELECTION
from humor_jax.runs.stored import open_stored
from humor_jax.runtime import host
from humor_jax.runtime.cluster import is_leader, together
from humor_jax.runtime.devices import Devices
from humor_jax.solvers.heads import solve
from humor_jax.stages.inputs import data_fingerprint, splits_for
from humor_jax.stages.refit import as_chosen, held_out_figures, refit_facts, until_chosen
from humor_jax.stages.start import open_start
from humor_jax.training.adaptation import adaptation_config, set_up_adaptation
from humor_jax.training.logger import Callback, labelled
from humor_jax.training.loop import train_loop
from humor_jax.training.setup import set_up

log = logging.getLogger(__name__)


def train_model(
    config: Config,
    source: Source,
    out: PathLike,
    callbacks: Sequence[Callback] = (),
    splits: Splits | None = None,
) -> dict[str, Any]:
    """Train in `out`, or resume there, or find it finished. Returns the summary.

    Its folds, and the run that chooses before a refit, are runs inside it, with `splits` given.
    """
    started = time.monotonic()
    with together():  # All that can be refused is, before a folder is made.
        run, recipe = RunFolder(out), config
        splits = splits or splits_for(run, config, source)
        devices = Devices.choose(config.train.devices, config.train.parallel)
        if config.head_type.solved and jax.process_count() > 1:
            raise HumorJaxError(f"head.kind={config.head.kind} is fitted in a single process.")
        if config.adapt.epochs and is_remote(out):
            raise HumorJaxError("adapt.epochs writes an encoder folder, so --out must be local.")
        folds = Folds.of(splits.train, config.data.folds) if config.data.folds else None
        fitted = splits.for_refitting() if config.data.refit else splits
        start = open_start(config, run)
        config, pretrained, kind = start.config, start.pretrained, data_kind(source, splits.dev)
        if not start.origin:
            pretrained.prepare()
        facts: dict[str, Any] = {
            "data": {"name": source.name, "fingerprint": data_fingerprint(config, splits)},
            "encoder": start.facts,
            "versions": host.versions(),
        }
        refit = {"refit": refit_facts(source, splits)} if config.data.refit else {}
    with _claimed(run, config, "run", facts | refit) as summary, host.explaining_out_of_memory():
        if summary is not None:
            log.info("%s has already finished.", run.path)
            return summary
        if kind == "sample":
            log.info("The sample is model-written and model-labelled, for trying the tool only.")
        if is_leader():
            run.describe_encoder(pretrained)

        inner, selection, unseen = _InnerRuns(recipe, source, run, callbacks), {}, None
        if refit:
            selection = inner.train(SELECTION, splits, refit=False)
            config, folds = as_chosen(config, selection), None
            log.info("Refitting on train and dev.")
        elif folds and not config.head_type.solved:
            unseen = inner.out_of_fold(splits, folds)
        started += inner.waited  # Each has its own clock, which goes on when it is resumed.

        if config.adapt.epochs:
            pretrained = _adapt(config, splits, pretrained, devices, run, facts)
        if config.head_type.solved:
            result, unseen = solve(config, fitted, pretrained, devices, run, callbacks, folds)
            result["wall_seconds"] = time.monotonic() - started
        else:
            task = set_up(config, fitted, pretrained, devices, start.params)
            task = until_chosen(task, config, splits, selection) if refit else task
            result = train_loop(task, run, started, callbacks)

        files = describe(splits) | {SEEN_FILE: Seen.of(fitted.train.edits).to_bytes()}
        if folds and unseen is not None:
            result["folds"], files[OUT_OF_FOLD_FILE] = folds.report(unseen)
        summary = {
            **result,
            **held_out_figures(selection),
            **refit,
            "wall_seconds": round(result["wall_seconds"] + inner.seconds, 1),
            "precision": devices.precision(config.train.precision),
            "hardware": host.hardware(),
            "data": {
                "kind": kind,
                "fingerprint": facts["data"]["fingerprint"],
                "train_rows": len(fitted.train),
                "funlines_rows": int(fitted.train.sources.sum()),
                "dev_rows": len(splits.dev),
                "dev_held_out_from_train": splits.dev_is_held_out,
            },
            "encoder": facts["encoder"],
            "versions": facts["versions"],
        }
        _finish(run, summary, files)
        return run.summary or summary


@dataclass
class _InnerRuns:
    recipe: Config
    source: Source
    parent: RunFolder
    callbacks: Sequence[Callback]
    seconds: float = 0.0  # That they took in all.
    waited: float = 0.0  # Of those, in this process.

    def train(self, stage: str, splits: Splits, **data: object) -> dict[str, Any]:
        config = self.recipe.model_copy(update={"data": self.recipe.data.model_copy(update=data)})
        callbacks = [labelled(callback, stage=stage) for callback in self.callbacks]
        started = time.monotonic()
        summary = train_model(config, self.source, self.parent.path / stage, callbacks, splits)
        self.seconds += summary["wall_seconds"]
        self.waited += time.monotonic() - started
        return summary

    def out_of_fold(self, splits: Splits, folds: Folds) -> NDArray:
        """Dev chooses each fold's step, so the rows that it leaves out choose nothing."""
        grades = np.full(len(splits.train.edits), np.nan)
        for fold in range(1, folds.count + 1):
            log.info("Fold %d of %d", fold, folds.count)
            stage, own = f"folds/{fold}", replace(splits, train=folds.training_rows(fold))
            precision = self.train(stage, own, folds=None)["precision"]
            scorer = open_scorer(open_stored(self.parent.path / stage), precision)
            (unseen,) = scorer.grade_rows([folds.left_out(fold)], DiskStore())
            grades[folds.of_edits == fold] = unseen
        return grades


def _adapt(
    config: Config,
    splits: Splits,
    pretrained: Pretrained,
    devices: Devices,
    parent: RunFolder,
    facts: dict[str, Any],
) -> Pretrained:
    """Run the masked-language-model stage, unless it has run, and open the encoder it made."""
    folder, run = Path(parent.path / "adapted-encoder"), RunFolder(parent.path / "adapt")
    stage = adaptation_config(config)
    with _claimed(run, stage, "adaptation", facts) as summary:
        if summary is None:
            log.info("Adapting %s to the original headlines.", pretrained.name)
            started, task = time.monotonic(), set_up_adaptation(stage, splits, pretrained, devices)
            _finish(run, train_loop(task, run, started), {})
        with together():
            if is_leader() and not folder.exists():
                params = run.checkpoints.read("best", run.checkpoints.steps("best")[-1]).arrays
                with staged(folder) as scratch:
                    scratch.mkdir()
                    pretrained.save_inputs(scratch)
                    pretrained.save_weights(scratch, params)
            if is_leader():
                parent.record_checksums("adapted-encoder")
    return HuggingFaceFolder(folder)


@contextmanager
def _claimed(
    run: RunFolder, config: Config, kind: str, facts: dict[str, Any]
) -> Iterator[dict[str, Any] | None]:
    """Hold the folder, in the leader, and yield its summary if it has finished."""
    with ExitStack() as stack:
        with together():
            if is_leader():
                stack.enter_context(run.claim(config, kind, facts))
        yield run.summary


def _finish(run: RunFolder, summary: dict[str, Any], files: dict[str, bytes]) -> None:
    with together():
        if is_leader():
            run.finish(summary, files)
