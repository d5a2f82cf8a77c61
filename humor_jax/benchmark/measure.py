"""Timing one case. It runs in a process of its own, for a cold compiler and a true peak memory."""

import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np

from humor_jax import runtime
from humor_jax.batching.feeds import TokenFeed
from humor_jax.batching.packing import fill
from humor_jax.benchmark.arithmetic import forward_flops
from humor_jax.benchmark.cases import Case
from humor_jax.data.sources import open_source
from humor_jax.data.splits import load_splits
from humor_jax.errors import HumorJaxError
from humor_jax.inference import reading
from humor_jax.inference.predictor import Predictor
from humor_jax.models.siamese import Siamese
from humor_jax.parallel import Devices
from humor_jax.pretrained.opening import open_pretrained
from humor_jax.training.grading import grading_task
from humor_jax.training.optimizer import Schedule
from humor_jax.training.parameters import partition
from humor_jax.training.step import Shared, Work, compile_steps, steps

# An accelerator's steps are timed in runs, so that dispatch overlaps them as it does in training.
_ACCELERATOR_RUN = 32


def time_training(case: Case) -> dict[str, Any]:
    config = case.config()
    devices = Devices.choose(case.devices, case.parallel)
    pretrained = open_pretrained(config.encoder)
    splits = load_splits(open_source(case.data), config.data)
    task = grading_task(config, splits, pretrained, devices)
    feed = task.feed
    assert isinstance(feed, TokenFeed)
    total = config.train.epochs * feed.order.steps_per_epoch
    state = devices.replicate(task.optimizer.initial(task.params))
    task.params = {}
    shared = Shared(task.fixed, devices.replicate(Schedule.of(config.train, total)))
    run = _ACCELERATOR_RUN if case.compiled and not devices.is_cpu else 1
    each = feed.steps_per_call
    plans = [feed.plan(step) for step in range(max(total, case.steps * run))]
    timed = plans[: case.steps * run]
    result: dict[str, Any] = {"shapes": len({shape for shape, _ in plans[:total]})}

    def eager(state: Any, shared: Shared, work: Work) -> Any:
        with jax.disable_jit():
            own = jax.device_put(jax.tree.map(lambda array: array[0], work))
            return steps(task.loss, task.optimizer, None, state, shared, own)

    take: Any = eager
    if case.compiled:
        take = compile_steps(task.loss, task.optimizer, devices)
        result |= _compile_times(lambda: take.lower(state, shared, Work.of(feed, 0)).compile())
    for step in {timed[step][0]: step for step in range(0, len(timed), each)}.values():
        state, _ = jax.block_until_ready(take(state, shared, Work.of(feed, step)))
    seconds = []
    with _tracing(case):
        for first in range(0, len(timed), run):
            started = time.perf_counter()
            for step in range(first, first + run, each):
                state, report = take(state, shared, Work.of(feed, step, each))
            jax.block_until_ready((state, report))
            seconds.append((time.perf_counter() - started) / run)

    def lengths(chosen: list[Any]) -> list[Any]:
        return [feed.views.lengths[part.sequences] for _, parts in chosen for part in parts]

    real, picks = np.concatenate(lengths(timed)), sum(p.picks for _, ps in timed for p in ps)
    computed = sum(shape.rows * shape.width * len(parts) for shape, parts in plans[:total])
    spent, shape = sum(seconds) * run, pretrained.architecture
    return result | {
        **_spread(seconds),
        "rows_per_second": feed.order.rows_before(len(timed)) / spent,
        "tokens_per_second": float(real.sum()) / spent,
        "packing_efficiency": float(np.concatenate(lengths(plans[:total])).sum()) / computed,
        "flops_per_second": 3 * forward_flops(shape, real, picks) / spent,
        "model_flops_per_second": 3 * forward_flops(shape, real) / spent,
    }


def time_scoring(case: Case) -> dict[str, Any]:
    """From edits to grades, tokenizing included. A step is one pass over the rows."""
    config = case.config()
    devices, pretrained = Devices.choose(case.devices), open_pretrained(config.encoder)
    edits = load_splits(open_source(case.data), config.data).dev.edits[: case.rows]
    predictor = Predictor(config, pretrained, devices, case.precision)
    views, model = predictor.views(edits), predictor.model
    every_token = np.arange(pretrained.architecture.vocabulary)
    params = devices.replicate(partition(config, model, pretrained, every_token).trained)
    shape, shares = reading.plan(views, np.arange(len(views.readings)), devices)
    batch = fill(views, shares[0][1], shape)
    stacked = jax.tree.map(lambda array: np.stack([array] * len(devices)), batch)
    result: dict[str, Any] = {"shapes": 1}
    read: Any = reading.compiled(Siamese.read, model, devices)
    if case.compiled:
        result |= _compile_times(lambda: read.lower((), params, stacked).compile())

    seconds = []
    with jax.disable_jit(not case.compiled):
        # One call of the encoder and one of the head warm both up, without a whole pass.
        one = reading.call(Siamese.read, model, devices, params, stacked)[0]
        features = np.resize(one, (len(views.readings), *one.shape[1:]))
        predictor.grade(params, features, views.examples)
        with _tracing(case):
            for _ in range(case.steps):
                started = time.perf_counter()
                predictor.grades(params, predictor.views(edits))
                seconds.append(time.perf_counter() - started)
    each, picks = float(np.mean(seconds)), sum(layout.picks for _, layout in shares)
    flops = partial(forward_flops, pretrained.architecture, views.lengths)
    return result | {
        **_spread(seconds),
        "rows_per_second": len(edits) / each,
        "tokens_per_second": float(views.lengths.sum()) / each,
        "packing_efficiency": float(views.lengths.sum()) / (shape.rows * shape.width * len(shares)),
        "flops_per_second": flops(picks) / each,
        "model_flops_per_second": flops() / each,
    }


def _compile_times(build: Callable[[], Any]) -> dict[str, float]:
    """For one shape, tracing included: with the persistent cache empty, and then from it."""
    times = {}
    for name in "cold", "cached":
        jax.clear_caches()
        started = time.perf_counter()
        build()
        times[f"compile_{name}_seconds"] = time.perf_counter() - started
    return times


def _spread(seconds: list[float]) -> dict[str, float]:
    low, median, high = np.percentile(seconds, [25, 50, 75]).tolist()
    return {"step_seconds": median, "step_iqr_seconds": high - low}


def _tracing(case: Case) -> AbstractContextManager[Any]:
    return jax.profiler.trace(case.profile) if case.profile else nullcontext()


def _peak_memory() -> int:
    statistics = jax.devices()[0].memory_stats()
    if statistics:
        return statistics["peak_bytes_in_use"]
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def main() -> None:
    case = Case(**json.loads(sys.argv[1]))
    jax.config.update("jax_num_cpu_devices", case.devices)
    with tempfile.TemporaryDirectory() as empty:
        jax.config.update("jax_compilation_cache_dir", empty)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        runtime.prepare()
        try:
            with runtime.explaining_out_of_memory():
                result = (time_scoring if case.scoring else time_training)(case)
            print(json.dumps(result | {"peak_memory_bytes": _peak_memory()}))
        except HumorJaxError as error:
            print(json.dumps({"error": str(error)}))


if __name__ == "__main__":
    main()
