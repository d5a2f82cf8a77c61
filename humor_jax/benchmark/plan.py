"""Whether a recipe fits, how long it takes and what limits it, from its compiled programs."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import jax
import numpy as np

from humor_jax.batching.feeds import TokenFeed
from humor_jax.benchmark.arithmetic import peak_memory
from humor_jax.benchmark.hlo import Launch, Program
from humor_jax.benchmark.targets import Target, missing_compiler
from humor_jax.config.schema import Config, Recipe
from humor_jax.data.sources import Source
from humor_jax.data.splits import Splits, load_splits
from humor_jax.inference import encoding
from humor_jax.inference.pipeline import Pipeline
from humor_jax.models.siamese import Siamese
from humor_jax.solvers.heads import solving_cost
from humor_jax.stages.start import open_start
from humor_jax.training.adaptation import adaptation_config, set_up_adaptation
from humor_jax.training.setup import set_up
from humor_jax.training.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    """One program that is run `steps` times. Counts are for one step on one device."""

    name: str
    steps: int
    flops: float
    launches: int
    bytes_moved: int
    bytes_exchanged: int
    memory_bytes: float
    estimated_seconds: float  # For all the steps.
    limit: str
    shapes: int = 1
    real_tokens: float | None = None
    compile_seconds: float = 0.0  # For one shape.
    hlo: str = ""


def plan(recipe: Recipe, source: Source, target: Target) -> tuple[dict[str, Any], str]:
    """The figures, and the HLO of the training step, or of the encoder where there is no step."""
    models = {"": recipe} if isinstance(recipe, Config) else recipe.members
    stages = [
        replace(stage, name=f"{member}: {stage.name}" if member else stage.name)
        for member, config in models.items()
        for stage in _runs(config, load_splits(source, config.data), target)
    ]
    main = max(
        stages, key=lambda s: (s.name.endswith("training"), bool(s.hlo), s.estimated_seconds)
    )
    memory = max(stage.memory_bytes for stage in stages)
    if target.devices.is_cpu:  # Its memory also holds Python, the rows and the compiler.
        memory += peak_memory()
    compiling = sum(stage.shapes * stage.compile_seconds for stage in stages)
    running = sum(stage.estimated_seconds for stage in stages)
    longest = max(stages, key=lambda stage: stage.estimated_seconds)
    figures = [{k: v for k, v in asdict(stage).items() if k != "hlo"} for stage in stages]
    totals = {
        "devices": target.name,
        "memory_bytes": int(memory),
        "device_memory_bytes": int(target.memory),
        "fits": memory <= target.memory,
        "compile_seconds": compiling,
        "estimated_seconds": compiling + running,
        "limit": "compiling" if compiling > running else f"{longest.limit} in {longest.name}",
        "stages": figures,
    }
    return {"format": 1, **figures[stages.index(main)], **totals}, main.hlo


def _runs(config: Config, splits: Splits, target: Target) -> Iterator[Stage]:
    """Folds and a refit repeat the programs, for as many steps as they have rows."""
    stages, data = list(_stages(config, splits, target)), config.data
    yield from stages
    again = {"folds": data.folds - 1} if data.folds and not config.head_type.solved else {}
    more = {"refit": 1 + len(splits.dev) / len(splits.train)} if data.refit else {}
    for name, times in (again | more).items():
        for stage in stages:
            if stage.name not in ("encoding", "solving"):
                seconds, steps = stage.estimated_seconds * times, round(stage.steps * times)
                label = f"{stage.name} ({name})"
                yield replace(
                    stage,
                    name=label,
                    steps=steps,
                    estimated_seconds=seconds,
                    compile_seconds=0,
                    hlo="",
                )


def _stages(config: Config, splits: Splits, target: Target) -> Iterator[Stage]:
    config, pretrained, params, _ = open_start(config)
    devices, precision = target.devices, target.devices.precision(config.train.precision)
    model = Siamese.of(config, pretrained.architecture, precision)
    pipeline = Pipeline(config, pretrained, model, devices)
    if config.adapt.epochs:
        task = set_up_adaptation(adaptation_config(config), splits, pretrained, devices)
        yield _training("adapting", task, target, precision)
    if config.cacheable:
        yield _encoding(pipeline, splits, target)
    if config.head_type.solved:
        flops, memory = solving_cost(pipeline, splits)
        yield _stage("solving", 1, [Launch(flops)], memory, target, "float32")
        if config.data.refit:
            flops, memory = solving_cost(pipeline, splits.for_refitting())
            yield _stage("solving (refit)", 1, [Launch(flops)], memory, target, "float32")
        return
    task = set_up(config, splits, pretrained, devices, params)
    yield _training("training", task, target, "float32" if config.cacheable else precision)
    if task.lower_validation:
        calls = task.validation_calls * task.calendar.validations
        yield _compiled("validation", calls, task.lower_validation(), target, precision)


def _training(name: str, task: Task, target: Target, precision: str) -> Stage:
    feed, calendar = task.feed, task.calendar
    calls = list(calendar.surveyed())
    shapes: list[Any] = [feed.shape(call) for call in calls]
    usual = Counter(shapes).most_common(1)[0][0]
    lowered = task.lower(calls[shapes.index(usual)])
    stage = _compiled(name, calendar.total, lowered, target, precision, calendar.steps_per_call)

    # The other shapes are taken to cost in proportion, and a short call as much as a whole one.
    sizes, real = np.ones(len(calls)), None
    if isinstance(feed, TokenFeed):
        sizes = np.array([shape.rows * shape.width for shape in shapes]) / (
            usual.rows * usual.width
        )
        real = feed.real_share(calls)
    work = sizes.sum() * calendar.steps_per_call / calls[-1].stop
    # While a step runs, a checkpoint's three copies and a validation's one may still be held.
    copies = 4 * 4 * sum(np.prod(group.shape) for group in task.step.groups)
    return replace(
        stage,
        shapes=len(set(shapes)),
        real_tokens=real,
        estimated_seconds=stage.estimated_seconds * float(work),
        memory_bytes=float(stage.memory_bytes * sizes.max() + copies),
    )


def _encoding(pipeline: Pipeline, splits: Splits, target: Target) -> Stage:
    model, devices = pipeline.model, target.devices
    views = pipeline.views([*splits.train.edits, *splits.dev.edits])
    packed = encoding.pack(views, np.arange(len(views.spans)), devices)
    lowered = pipeline.lower(Siamese.pool, {}, packed)
    stage = _compiled("encoding", len(packed.batches), lowered, target, model.execution.dtype)
    computed = sum(batch.tokens.size for batch in packed.batches)
    return replace(stage, real_tokens=float(views.lengths.sum() / computed))


def _compiled(
    name: str, steps: int, lowered: Any, target: Target, precision: str, steps_per_call: int = 1
) -> Stage:
    log.info("Compiling %s for %s.", name, target.name)
    started = time.monotonic()
    try:
        compiled = lowered.compile(target.compiler_options)
    except jax.errors.JaxRuntimeError as error:
        if "ptxas" in str(error) or "libdevice" in str(error):
            raise missing_compiler(error) from None
        raise
    seconds, text, sizes = (
        time.monotonic() - started,
        compiled.as_text(),
        compiled.memory_analysis(),
    )
    memory = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes
    memory += sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    stage = _stage(name, steps, Program(text).kernels(steps_per_call), memory, target, precision)
    return replace(stage, compile_seconds=seconds, hlo=text)


def _stage(
    name: str, steps: int, kernels: list[Launch], memory: float, target: Target, precision: str
) -> Stage:
    flops, moved, exchanged = map(sum, zip(*kernels, strict=True))
    causes = target.seconds(kernels, precision)
    seconds, limit = steps * sum(causes.values()), max(causes, key=causes.__getitem__)
    return Stage(name, steps, flops, len(kernels), moved, exchanged, memory, seconds, limit)
