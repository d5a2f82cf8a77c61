"""One batch's loss and gradient in bfloat16 against float32, on this machine's first device."""

import json
import sys
from dataclasses import replace

import jax
import numpy as np

from humor_jax.benchmark.cases import Case
from humor_jax.benchmark.measure import open_case
from humor_jax.training.setup import set_up
from humor_jax.training.state import initial_state


def loss_and_gradient(case):
    start, splits, devices = open_case(case)
    task = set_up(start.config, splits, start.pretrained, devices)
    params, constants, *_ = task.load()
    step = task.step
    state = initial_state(step.groups, step.optimizer, devices, params)
    state = jax.tree.map(lambda array: array[0], state)
    batch = jax.tree.map(lambda array: array[0, 0], task.feed(range(1)))
    loss, grads = jax.jit(step.gradients)(state, constants, batch)
    by_name = sorted(step.groups.unpack(grads).items())
    return float(loss), np.concatenate([np.ravel(grad) for _, grad in by_name])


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
