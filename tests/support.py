"""Tiny recipes and other things that many tests need."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from humor_jax.config.recipes import load_recipe
from humor_jax.data.rows import read_rows
from humor_jax.data.sources import SAMPLE, open_source
from humor_jax.data.splits import load_splits
from humor_jax.models.stacks import by_layer
from humor_jax.pretrained.opening import open_pretrained
from humor_jax.runtime.devices import AXIS, Devices
from humor_jax.training.monitor import Monitor
from humor_jax.training.setup import set_up
from humor_jax.training.step import Control

ROOT = Path(__file__).parents[1]
GOLDEN = ROOT / "tests/fixtures/golden"  # A tiny model of each family, saved by transformers.
TRAIN, DEV = (read_rows(SAMPLE / f"{split}.csv", graded=True) for split in ("train", "dev"))
# Read on import, before conftest.py removes it from the environment.
REAL_DATA = os.environ.get("HUMOR_JAX_DATA")
needs_data = pytest.mark.skipif(not REAL_DATA, reason="HUMOR_JAX_DATA is not set")

NO_DROPOUT = {"encoder.dropout": 0, "head.dropout": 0}


def small(recipe, encoders, **changes):
    """Overrides that shrink a packaged recipe. Keyword names have `__` for a dot."""
    config = load_recipe(recipe)
    encoder = config.encoder
    family = next((f for f in ("distilbert", "roberta", "bert") if f in encoder.name), "bert")
    shrunk = {
        "encoder.name": encoders[family if encoder.kind == "transformer" else "vectors"],
        **{"encoder.hidden": 4, "head.hidden": 8, "data.sample": True},
        **{"train.epochs": 2, "train.batch_size": 32, "train.learning_rate": 3e-3},
        **{"train.shapes": 1, "train.devices": 1, "train.log_every": 1},
    }
    shrunk |= {"encoder.layers": 1} if getattr(encoder, "layers", None) else {}
    read = {key: value for key, value in shrunk.items() if not config.why_ignored(key)}
    return read | {key.replace("__", "."): value for key, value in changes.items()}


def as_arguments(overrides):
    return [word for key, value in overrides.items() for word in ("--set", f"{key}={value}")]


def make_task(recipe, overrides, data=None):
    config = load_recipe(recipe, overrides)
    devices = Devices.choose(config.train.devices, config.train.parallel)
    splits = load_splits(open_source(data, sample=True), config.data)
    return set_up(config, splits, open_pretrained(config.encoder), devices)


def take(task, state, constants, call, taken=None):
    devices = task.step.devices
    control = Control.of(taken or range(len(call)), False, devices)
    return task.step.mapped(state, constants, *devices.shard((task.feed(call), control)))


def by_name(task, shards):
    """Each layer's whole array, from the shards of a task's groups."""
    whole = [np.concatenate(np.asarray(array)) for array in shards]
    return by_layer(task.step.groups.unpack(whole))


def loss_and_gradients(recipe, overrides, step=0, data=None):
    """One step's loss and gradients, by the product's own path."""
    task = make_task(recipe, overrides, data)
    (state, constants), devices = task.load(), task.step.devices

    def on_device(state, constants, batches):
        loss, shards = task.step.gradients(state, constants, jax.tree.map(lambda x: x[0], batches))
        whole = jax.lax.all_gather(shards, AXIS, tiled=True)
        return jax.lax.psum(loss, AXIS), task.step.groups.unpack(whole)

    batches = devices.shard(task.feed(range(step, step + 1)))
    loss, grads = devices.map(on_device, (True, False, True))(state, constants, batches)
    return np.asarray(loss), by_layer(grads)


def assert_close(actual, expected, tolerance=1e-5):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance),
        actual,
        expected,
    )


def assert_identical(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def start(*arguments, prelude="", **options):
    """The command in a process of its own, after running `prelude` there."""
    code = (
        f"import gc; gc.set_threshold(200_000)\n{prelude}\nfrom humor_jax.cli import main\nmain()"
    )
    command = [sys.executable, "-c", code, *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, **options)


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.01)


def history(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def stop_after(monkeypatch, step):
    """Make this process's next run get a SIGTERM once it has queued `step`."""
    original = Monitor.add

    def signalling(monitor, queued):
        if queued.steps.stop >= step:
            monkeypatch.setattr(Monitor, "add", original)
            signal.raise_signal(signal.SIGTERM)
        original(monitor, queued)

    monkeypatch.setattr(Monitor, "add", signalling)
