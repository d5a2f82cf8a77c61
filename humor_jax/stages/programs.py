"""Identifying the step programs that a run would compile, so that a sweep compiles each once."""

import hashlib

import jax

from humor_jax.config.schema import Config
from humor_jax.data.sources import Source
from humor_jax.runtime.devices import Devices
from humor_jax.stages.job import Job
from humor_jax.training.adaptation import set_up_adaptation
from humor_jax.training.setup import Task, set_up

# Only the first calls are looked at. A shape that comes later than these is a rare one.
_CALLS_SURVEYED = 50


def program_keys(config: Config, source: Source, devices: Devices) -> frozenset[str]:
    """Return a key for each step program of a model's fit, without tracing or compiling any.

    Equal keys mean equal programs, in any process. A head that is solved for has no step.
    """
    job = Job.of(config, source, devices)
    start, splits, tasks = job.start, job.fit.fitted, []
    if adaptation := next((stage for stage in job.stages if stage.kind == "adapt"), None):
        tasks.append(
            set_up_adaptation(job.config_of(adaptation), splits, start.pretrained, devices)
        )
    if not start.config.head_type.solved:
        tasks.append(
            set_up(job.config_of(job.fit), splits, start.pretrained, devices, start.params)
        )
    return frozenset(key for task in tasks for key in _keys(task))


def _keys(task: Task) -> list[str]:
    step, calls = task.step, list(task.calendar.surveyed())
    examples = {task.feed.shape(call): call for call in calls[:_CALLS_SURVEYED]}
    devices = len(step.devices), step.devices.method, step.devices.autotune
    described = (
        repr((step.objective, step.optimizer, step.groups, devices, _shapes(task, call)))
        for call in examples.values()
    )
    return [hashlib.sha256(text.encode()).hexdigest()[:16] for text in described]


def _shapes(task: Task, call: range) -> list[tuple[tuple[int, ...], str]]:
    return [(x.shape, x.dtype.name) for x in jax.tree.leaves(task.arguments(call))]
