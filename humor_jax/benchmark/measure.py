"""Timing one case of the benchmark.

Each case runs in a new process, so it starts with nothing compiled and has its own peak memory.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import SPAN_START, SPAN_STOP
from humor_jax.batching.feeds import TokenFeed
from humor_jax.benchmark.arithmetic import forward_flops, peak_memory
from humor_jax.benchmark.cases import Case
from humor_jax.data.splits import Splits
from humor_jax.errors import HumorJaxError
from humor_jax.inference.jax_scorer import JaxScorer
from humor_jax.models.architecture import Architecture
from humor_jax.models.siamese import Siamese
from humor_jax.runtime import host
from humor_jax.runtime.devices import Devices
from humor_jax.stages.job import Job
from humor_jax.stages.recipe import source_of
from humor_jax.stages.start import Start
from humor_jax.training.setup import set_up
from humor_jax.training.step import Control

# On an accelerator this many steps are timed together, so that dispatching overlaps with them as
# it does in training.
_ACCELERATOR_RUN = 32

# Several cases may compile at once, but they are timed one by one. A case calls this function after
# compiling, and it blocks until that case's turn. None means that the case runs alone.
AwaitTurn = Callable[[], None] | None


def open_case(case: Case) -> tuple[Start, Splits, Devices]:
    config = case.config()
    devices = Devices.choose(config.train.devices, config.train.parallel)
    job = Job.of(config, source_of(config, case.data), devices)
    return job.start, job.fit.fitted, devices


def time_training(case: Case, await_turn: AwaitTurn = None) -> dict[str, Any]:
    start, splits, devices = open_case(case)
    config, pretrained = start.config, start.pretrained
    task = set_up(config, splits, pretrained, devices, start.params)
    feed, step, each = task.feed, task.step, task.calendar.steps_per_call
    run = -(-_ACCELERATOR_RUN // each) if case.compiled and not devices.is_cpu else 1
    timed = list(islice(replace(task.calendar, total=2**31).calls(), case.steps * run))
    whole = list(task.calendar.surveyed())
    shapes = [feed.shape(call) for call in timed]
    examples = dict(zip(shapes, timed, strict=True))
    result: dict[str, Any] = {"shapes": len({feed.shape(call) for call in whole})}

    def eager(state: Any, constants: Any, *inputs: Any) -> Any:
        with jax.disable_jit():
            return step.call(state, constants, *jax.tree.map(lambda array: array[0], inputs))

    programs = dict.fromkeys(examples, eager)
    if case.compiled:
        result |= {} if await_turn else _compile_times(lambda: task.lower(timed[0]).compile())
        with ThreadPoolExecutor() as pool:
            compiled = pool.map(lambda call: task.lower(call).compile(), examples.values())
            programs = dict(zip(examples, compiled, strict=True))
    state, constants = task.load()
    if await_turn:
        await_turn()
    state = state if case.compiled else jax.tree.map(lambda array: array[0], state)

    def take(state: Any, shape: Any, call: range) -> Any:
        inputs = devices.shard((feed(call), Control.of(range(len(call)), False, devices)))
        return programs[shape](state, constants, *inputs)[0]

    for shape, call in examples.items():
        state = jax.block_until_ready(take(state, shape, call))
    seconds, spent = [], 0.0
    with _tracing(case):
        for first in range(0, len(timed), run):
            started = time.perf_counter()
            for place in range(first, first + run):
                state = take(state, shapes[place], timed[place])
            jax.block_until_ready(state)
            spent += (elapsed := time.perf_counter() - started)
            seconds.append(elapsed / (timed[first + run - 1].stop - timed[first].start))
    result |= _spread(seconds) | {"rows_per_second": feed.order.rows_before(timed[-1].stop) / spent}
    if not isinstance(feed, TokenFeed):
        return result
    layouts = [shard.layout for number in range(timed[-1].stop) for shard in feed.plan(number)]
    lengths = np.concatenate([feed.views.lengths[layout.sequences] for layout in layouts])
    read = sum(layout.span_tokens for layout in layouts)
    # A step costs three forward passes, because the backward pass costs two. With LoRA it costs
    # two, because the frozen matrices need no gradients. With a frozen encoder or with
    # `train.top_layers`, `passes` is 0 and no FLOP/s are reported.
    passes = (2 if config.lora.rank else 3) * (config.finetunes and not config.train.top_layers)
    rates = _rates(pretrained.architecture, lengths, read, spent, passes)
    return result | rates | {"packing_efficiency": feed.real_share(whole)}


def time_scoring(case: Case, await_turn: AwaitTurn = None) -> dict[str, Any]:
    """Time scoring from text to grades, tokenizing included. A step is one pass over the rows."""
    (config, pretrained, *_), splits, devices = open_case(case)
    edits = splits.dev.edits[: case.rows]
    features = splits.dev.features(config.features)[: case.rows]
    model = Siamese.of(config, pretrained.architecture, devices.precision(config.train.precision))
    params = jax.device_get(model.initial(config.train.seed))
    params |= model.feature_scales(features) | ({} if config.cacheable else pretrained.weights())
    scorer = JaxScorer(config, pretrained, model, devices, params)
    whole = pretrained.architecture
    architecture = replace(whole, layers=scorer.model.execution.layers or whole.layers)
    views = scorer.tokenize(edits)
    calls = scorer.encoder_calls(views, features, devices)
    result: dict[str, Any] = {"shapes": 1}
    if case.compiled and not await_turn:
        result |= _compile_times(lambda: calls.lower(scorer.params).compile())

    seconds = []
    with jax.disable_jit(not case.compiled):
        if case.compiled:
            scorer.grades(edits, features=features)
        else:  # A whole eager pass is slow, so only two calls of the encoder are used to warm up.
            params = (scorer.frozen if config.cacheable else {}) | scorer.params
            jax.block_until_ready(list(islice(calls.launch(params), 2)))
        if await_turn:
            await_turn()
        with _tracing(case):
            for _ in range(case.steps):
                started = time.perf_counter()
                scorer.grades(edits, features=features)
                seconds.append(time.perf_counter() - started)
    each, tokens = (
        float(np.mean(seconds)),
        int((views.spans[:, SPAN_STOP] - views.spans[:, SPAN_START]).sum()),
    )
    passes = int(config.encoder_type.starts_from == "checkpoint")
    return result | {
        **_spread(seconds),
        **_rates(architecture, views.lengths, tokens, each, passes),
        "rows_per_second": len(edits) / each,
        "packing_efficiency": float(views.lengths.sum() / calls.tokens),
    }


def _rates(
    architecture: Architecture, lengths: NDArray, span_tokens: int, seconds: float, passes: int
) -> dict[str, float]:
    flops = {
        "flops_per_second": passes * forward_flops(architecture, lengths, span_tokens) / seconds,
        "model_flops_per_second": passes * forward_flops(architecture, lengths) / seconds,
    }
    return {"tokens_per_second": float(lengths.sum()) / seconds, **(flops if passes else {})}


def _compile_times(build: Callable[[], Any]) -> dict[str, float]:
    """Time tracing and compiling one shape, first with an empty persistent cache and then warm."""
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


def main(await_turn: AwaitTurn = None) -> None:
    case = Case(**json.loads(sys.argv[1]))
    jax.config.update("jax_num_cpu_devices", case.config().train.devices or 1)
    with tempfile.TemporaryDirectory() as empty:
        jax.config.update("jax_compilation_cache_dir", empty)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        host.prepare()
        try:
            with host.explaining_out_of_memory():
                result = (time_scoring if case.scoring else time_training)(case, await_turn)
            print(json.dumps(result | {"peak_memory_bytes": peak_memory()}))
        except HumorJaxError as error:
            print(json.dumps({"error": str(error)}))


if __name__ == "__main__":
    main()
