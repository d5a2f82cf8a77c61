"""Estimating a recipe's memory and time, and what limits it, from its compiled programs."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from humor_jax.batching.feeds import TokenFeed
from humor_jax.benchmark.arithmetic import peak_memory
from humor_jax.benchmark.hlo import Launch, Program
from humor_jax.benchmark.targets import Hardware, missing_compiler
from humor_jax.config.schema import Config, Recipe
from humor_jax.data.sources import Source
from humor_jax.data.splits import Splits
from humor_jax.inference.calls import Calls
from humor_jax.inference.jax_scorer import JaxScorer
from humor_jax.models.siamese import Siamese
from humor_jax.runs.folder import ADAPT
from humor_jax.solvers.heads import solving_cost
from humor_jax.stages.job import Job
from humor_jax.training.adaptation import set_up_adaptation
from humor_jax.training.setup import Task, set_up

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cost:
    """The cost of a program that is run `steps` times. Counts are for one step on one device."""

    name: str
    steps: int
    flops: float
    launches: int
    bytes_moved: int
    bytes_exchanged: int
    memory_bytes: float
    estimated_seconds: float  # This is the total over all the steps.
    limit: str
    shapes: int = 1
    real_tokens: float | None = None
    compile_seconds: float = 0.0  # This is the time to compile one shape.
    hlo: str = ""

    def again(self, name: str, times: float) -> Self:
        """Return the cost of running the compiled program again, for `times` as many steps."""
        steps, seconds = round(self.steps * times), self.estimated_seconds * times
        return replace(
            self, name=name, steps=steps, estimated_seconds=seconds, compile_seconds=0, hlo=""
        )


def plan_recipe(recipe: Recipe, source: Source, target: Hardware) -> tuple[dict[str, Any], str]:
    """Return the plan's figures, and the HLO of the step (or of the encoder if there is none)."""
    jobs = jobs_of(recipe, source, target)
    stages = [
        replace(cost, name=f"{member}: {cost.name}" if member else cost.name)
        for member, job in jobs.items()
        for cost in _costs(job, target)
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


def jobs_of(recipe: Recipe, source: Source, target: Hardware) -> dict[str, Job]:
    """Return each model's job, by its name in an ensemble. It refuses whatever `train` would."""
    models = {"": recipe} if isinstance(recipe, Config) else recipe.members
    return {name: Job.of(config, source, target.devices) for name, config in models.items()}


def _costs(job: Job, target: Hardware) -> Iterator[Cost]:
    """Yield the cost of each program. Folds and a refit reuse the fit's programs on other rows."""
    fit = job.fit
    config, splits = job.config_of(fit), fit.fitted
    pretrained, devices, precision = job.start.pretrained, job.devices, job.precision
    model = Siamese.of(config, pretrained.architecture, precision)
    scorer = JaxScorer(config, pretrained, model, devices)
    repeated = []
    if adapt := next((stage for stage in job.stages if stage.folder == (*fit.folder, ADAPT)), None):
        task = set_up_adaptation(job.config_of(adapt), splits, pretrained, devices)
        repeated.append(_training("adapting", task, target, precision))
        yield repeated[0]
    if config.cacheable:
        yield _encoding(scorer, splits, target)
    if config.head_type.solved:
        for stage in job.stages:
            if stage.kind != "adapt":
                flops, memory = solving_cost(scorer, stage.fitted)
                name = "solving (refit)" if stage.kind == "refit" else "solving"
                yield _cost(name, 1, [Launch(flops)], memory, target, "float32")
    else:
        task = set_up(config, splits, pretrained, devices, job.start.params)
        costs = [_training("training", task, target, "float32" if config.cacheable else precision)]
        validations, weights = task.calendar.validations, task.weights
        if calls := task.validator.encoder_calls * validations:
            costs.append(_compiled("validation", calls, task.lower_validation(), target, precision))
        costs.append(_compiled("start", 1, weights.lower_start(), target, "float32"))
        costs.append(
            _compiled("snapshot", validations, weights.lower_snapshot(), target, "float32")
        )
        repeated += costs
        yield from costs

    for kind, label in ("fold", "folds"), ("refit", "refit"):
        rows = sum(len(stage.fitted.train) for stage in job.stages if stage.kind == kind)
        for cost in repeated if rows else []:
            yield cost.again(f"{cost.name} ({label})", rows / len(splits.train))


def _training(name: str, task: Task, target: Hardware, precision: str) -> Cost:
    feed, calendar = task.feed, task.calendar
    calls = list(calendar.surveyed())
    shapes: list[Any] = [feed.shape(call) for call in calls]
    usual = Counter(shapes).most_common(1)[0][0]
    lowered = task.lower(calls[shapes.index(usual)])
    cost = _compiled(name, calendar.total, lowered, target, precision, calendar.steps_per_call)

    # The cost of another shape is taken to be in proportion to its tokens. A call that is cut short
    # costs as much as a whole one.
    sizes, real = np.ones(len(calls)), None
    if isinstance(feed, TokenFeed):
        sizes = np.array([shape.rows * shape.width for shape in shapes]) / (
            usual.rows * usual.width
        )
        real = feed.real_share(calls)
    work = sizes.sum() * calendar.steps_per_call / calls[-1].stop
    # While a step runs, the devices may still hold four float32 copies of the trained parameters:
    # three for a checkpoint that is being written, and one for a validation.
    copies = 4 * 4 * sum(np.prod(group.shape) for group in task.step.groups)
    # The step's own memory leaves out the whole embedding tables, because it reads only some of
    # their rows. The device still holds the tables and a snapshot of them, both in float32.
    copies += 2 * 4 * sum(table.size for table in task.weights.parameters.tables.values())
    return replace(
        cost,
        shapes=len(set(shapes)),
        real_tokens=real,
        estimated_seconds=cost.estimated_seconds * float(work),
        memory_bytes=float(cost.memory_bytes * sizes.max() + copies),
    )


def _encoding(scorer: JaxScorer, splits: Splits, target: Hardware) -> Cost:
    model, views = scorer.model, scorer.tokenize([*splits.train.edits, *splits.dev.edits])
    calls = Calls.on_tokens(Siamese.pool, model, target.devices, views, np.arange(len(views.spans)))
    cost = _compiled("encoding", len(calls), calls.lower({}), target, model.execution.dtype)
    return replace(cost, real_tokens=float(views.lengths.sum() / calls.tokens))


def _compiled(
    name: str, steps: int, lowered: Any, target: Hardware, precision: str, steps_per_call: int = 1
) -> Cost:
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
    cost = _cost(name, steps, Program(text).kernels(steps_per_call), memory, target, precision)
    return replace(cost, compile_seconds=seconds, hlo=text)


def _cost(
    name: str, steps: int, kernels: list[Launch], memory: float, target: Hardware, precision: str
) -> Cost:
    flops, moved, exchanged = map(sum, zip(*kernels, strict=True))
    causes = target.seconds(kernels, precision)
    seconds, limit = steps * sum(causes.values()), max(causes, key=causes.__getitem__)
    return Cost(name, steps, flops, len(kernels), moved, exchanged, memory, seconds, limit)
