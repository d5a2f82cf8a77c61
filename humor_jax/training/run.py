"""One model's run, from its config to its summary."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import jax
import numpy as np

from humor_jax import runtime
from humor_jax.cluster import from_every_process, is_leader
from humor_jax.config.schema import Config
from humor_jax.data.sources import DEFAULT, SAMPLE, Source
from humor_jax.data.splits import Splits, load_splits
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, is_remote, staged
from humor_jax.parallel import Devices
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.opening import open_pretrained
from humor_jax.runs.folder import RunFolder
from humor_jax.training.adaptation import adaptation_config, adaptation_task
from humor_jax.training.direct import DIRECT_HEADS, fit_directly
from humor_jax.training.grading import grading_task
from humor_jax.training.loop import Loop

# The dev rows of each subtask, by which a local copy of the task's data is recognised.
_OFFICIAL_DEV = ("92541ec2311f9c57", "092583270a8e02ef")

log = logging.getLogger(__name__)


def train_model(config: Config, source: Source, out: PathLike) -> dict[str, Any]:
    """Train in `out`, or resume there, or find it finished. Returns the summary."""
    started = time.monotonic()
    splits = load_splits(source, config.data)
    devices = Devices.choose(config.train.devices, config.train.parallel)
    direct = config.head.kind in DIRECT_HEADS
    if direct and jax.process_count() > 1:
        raise HumorJaxError(f"head.kind={config.head.kind} is fitted in a single process.")
    if config.adapt.epochs and is_remote(out):
        raise HumorJaxError("adapt.epochs writes an encoder folder, so --out must be local.")
    pretrained = open_pretrained(config.encoder)
    pretrained.tokenizer  # noqa: B018  (an unusable one is refused before a folder is made)
    run = RunFolder(out)
    facts: dict[str, Any] = {
        "data": {"name": source.name, "fingerprint": splits.fingerprint()},
        "encoder": {
            "name": pretrained.name,
            "revision": pretrained.revision,
            "fingerprint": pretrained.fingerprint,
        },
        "versions": runtime.versions(),
    }
    with _claimed(run, config, "run", facts) as summary, runtime.explaining_out_of_memory():
        if summary is not None:
            log.info("%s has already finished.", run.path)
            return summary
        if source.name == str(SAMPLE.resolve()):
            log.info("The sample is model-written and model-labelled, for trying the tool only.")
        if is_leader():
            run.describe_encoder(pretrained)
        if config.adapt.epochs:
            pretrained = _adapt(config, splits, pretrained, devices, run, facts)
        if direct:
            result = fit_directly(config, splits, pretrained, devices, run)
            result["wall_seconds"] = round(time.monotonic() - started, 1)
        else:
            task = grading_task(config, splits, pretrained, devices)
            result = Loop(task, config.train, devices, run, started).train()
        summary = {
            **result,
            "precision": devices.precision(config.train.precision),
            "hardware": runtime.hardware(),
            "data": _describe(source, splits),
            "encoder": facts["encoder"],
            "versions": facts["versions"],
        }
        _finish(run, summary)
        return run.summary or summary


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
            started, task = time.monotonic(), adaptation_task(stage, splits, pretrained, devices)
            _finish(run, Loop(task, stage.train, devices, run, started).train())
        if is_leader() and not folder.exists():
            params = run.checkpoints.read("best", run.checkpoints.steps("best")[-1]).arrays
            with staged(folder) as scratch:
                scratch.mkdir()
                pretrained.save_inputs(scratch)
                pretrained.save_weights(scratch, params)
        _wait_for_leader()
    return HuggingFaceFolder(folder)


@contextmanager
def _claimed(
    run: RunFolder, config: Config, kind: str, facts: dict[str, Any]
) -> Iterator[dict[str, Any] | None]:
    """Hold the folder, in the leader, and yield its summary if it has finished."""
    with run.claim(config, kind, facts) if is_leader() else nullcontext():
        _wait_for_leader()
        yield run.summary


def _finish(run: RunFolder, summary: dict[str, Any]) -> None:
    if is_leader():
        run.finish(summary)
    _wait_for_leader()


def _wait_for_leader() -> None:
    from_every_process(np.zeros(()))


def _describe(source: Source, splits: Splits) -> dict[str, Any]:
    official = source.name == DEFAULT or splits.dev.fingerprint()[:16] in _OFFICIAL_DEV
    sample = source.name == str(SAMPLE.resolve())
    return {
        "kind": "sample" if sample else "humicroedit" if official else "own",
        "fingerprint": splits.fingerprint(),
        "train_rows": len(splits.train),
        "dev_rows": len(splits.dev),
        "dev_held_out_from_train": splits.dev_is_held_out,
    }
