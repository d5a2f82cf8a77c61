"""Measure the host's work that could leave an accelerator idle: feeding a step, and saving.

The encoder is tiny, but it has as many arrays as roberta-base. The cost of dispatching a step
depends on that number.
"""

import logging
import tempfile
import time
from unittest import mock

import jax
import numpy as np

import humor_jax
from humor_jax.benchmark import synthetic
from humor_jax.config.recipes import load_recipe
from humor_jax.data.sources import open_source
from humor_jax.data.splits import load_splits
from humor_jax.pretrained.opening import open_pretrained
from humor_jax.runs.checkpoint_writer import CheckpointWriter
from humor_jax.runtime.allocator import restart_with_huge_pages
from humor_jax.runtime.devices import Devices
from humor_jax.training.setup import set_up
from humor_jax.training.step import Control


def step_cost(encoder, data, steps):
    overrides = {"encoder.name": encoder, "train.shapes": 1, "train.steps_per_call": steps}
    overrides |= {"train.precision": "bfloat16", "train.scan_layers": False}
    config = load_recipe("duluth-roberta-finetune", overrides)
    devices, splits = Devices.choose(1), load_splits(open_source(data), config.data)
    task = set_up(config, splits, open_pretrained(config.encoder), devices)
    take = task.lower(range(steps)).compile()
    state, constants = task.load()
    times = []
    for step in range(0, 25 * steps, steps):
        marks = [time.thread_time()]
        call, control = range(step, step + steps), Control.of(range(steps), False, devices)
        inputs = devices.shard((task.feed(call), control))
        marks.append(time.thread_time())
        state, _ = take(state, constants, *inputs)
        times.append(np.diff([*marks, time.thread_time()]))
        jax.block_until_ready(state)  # So that the step does not compete for the host's core.
    packing, dispatch = 1e3 * np.median(times[5:], axis=0) / steps
    print(
        f"{steps} a call: packing and transfer {packing:.2f} ms, dispatch {dispatch:.2f} ms a step."
    )


def saving_cost(encoder, data):
    """Print how long each save blocks the training loop.

    Both the best and the latest checkpoint are saved at every validation.
    """
    held = []

    def timed(save):
        def call(*arguments):
            started = time.perf_counter()
            save(*arguments)
            held.append(time.perf_counter() - started)

        return call

    overrides = {"encoder.name": encoder, "data.limit": 256, "train.epochs": 20, "train.shapes": 1}
    overrides |= {"train.validations_per_epoch": 1, "train.keep": "last"}
    logging.getLogger("humor_jax").setLevel(logging.WARNING)
    with (
        mock.patch.object(CheckpointWriter, "save_best", timed(CheckpointWriter.save_best)),
        mock.patch.object(CheckpointWriter, "save_latest", timed(CheckpointWriter.save_latest)),
        tempfile.TemporaryDirectory() as out,
    ):
        overrides["train.checkpoint_every"] = 8
        humor_jax.train("duluth-roberta-finetune", data=data, out=out, overrides=overrides)
    median, longest = 1e3 * np.median(held), 1e3 * max(held)
    print(
        f"{len(held)} saves held the loop for {median:.2f} ms each, and {longest:.0f} ms at most."
    )


if __name__ == "__main__":
    restart_with_huge_pages()
    folders = str(synthetic.random_encoder("thin")), str(synthetic.random_data())
    for steps in 1, 8:  # On an accelerator, the defaults of a short run and of a long one.
        step_cost(*folders, steps)
    saving_cost(*folders)
