"""What the loop is given: something to minimise, and a way to tell how well that is going."""

from collections.abc import Callable
from dataclasses import dataclass

from humor_jax.batching.batch import Params
from humor_jax.batching.feeds import Feed, Shares
from humor_jax.config.schema import TrainConfig
from humor_jax.data.metrics import Metrics
from humor_jax.parallel import Devices
from humor_jax.training.losses import Loss
from humor_jax.training.optimizer import Optimizer

# A CPU has seconds of arithmetic in a step to save, and an accelerator only milliseconds.
_CPU_SHAPES, _ACCELERATOR_SHAPES = 5, 2
# Dispatching an encoder's hundreds of arrays takes milliseconds, so short steps share a call.
_ACCELERATOR_STEPS, _CACHED_STEPS = 16, 32


@dataclass
class Task:
    loss: Loss
    optimizer: Optimizer
    feed: Feed
    params: Params  # Trained. On the host, until the loop takes them.
    fixed: Params  # Read by the loss but not trained. On the devices.
    snapshot: Callable[[Params], Params]  # From `params`, a copy of the model as it is stored.
    validate: Callable[[Params], Metrics]  # Of a snapshot.


def badness(metrics: Metrics) -> float:
    """What selection minimises: for pairs, the accuracy's opposite; otherwise the error."""
    if (accuracy := metrics.get("accuracy")) is not None:
        return -accuracy
    value = metrics["rmse" if "rmse" in metrics else "masked_loss"]
    assert value is not None
    return value


def shares_of(config: TrainConfig, devices: Devices) -> Shares:
    return Shares(len(devices), devices.own, config.accumulation)


def shapes_of(config: TrainConfig, devices: Devices) -> int | None:
    if not config.packing:
        return None
    return config.shapes or (_CPU_SHAPES if devices.is_cpu else _ACCELERATOR_SHAPES)


def steps_per_call(config: TrainConfig, devices: Devices, cached: bool = False) -> int:
    usual = _ACCELERATOR_STEPS if config.packing and not devices.is_cpu else 1
    return config.steps_per_call or (_CACHED_STEPS if cached else usual)
