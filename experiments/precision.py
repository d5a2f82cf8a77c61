"""One batch's loss and gradient in bfloat16 against float32, on this machine's first device."""

import json
import sys
from dataclasses import replace

import jax
import numpy as np
from humor_jax.training.grading import grading_task

from humor_jax.benchmark.cases import Case
from humor_jax.data.sources import open_source
from humor_jax.data.splits import load_splits
from humor_jax.parallel import Devices
from humor_jax.pretrained.opening import open_pretrained
from humor_jax.training.step import gradients


def loss_and_gradient(case):
    config = case.config()
    splits = load_splits(open_source(case.data), config.data)
    task = grading_task(config, splits, open_pretrained(config.encoder), Devices.choose(1))
    graded = jax.tree.map(lambda array: array[0, 0], task.feed(0))
    compute = jax.jit(gradients, static_argnums=(0, 1))
    loss, grads = compute(task.loss, None, task.params, task.fixed, graded, jax.random.key(0))
    return float(loss), np.concatenate([np.ravel(grad) for grad in grads.values()])


def main():
    case = Case(**json.loads(sys.argv[1]))
    (loss, exact), (rounded_loss, rounded) = (
        loss_and_gradient(replace(case, precision=name)) for name in ("float32", "bfloat16")
    )
    errors = {
        "loss": abs(rounded_loss - loss) / loss,
        "gradient": float(np.linalg.norm(rounded - exact) / np.linalg.norm(exact)),
    }
    print(json.dumps(errors))


if __name__ == "__main__":
    main()
