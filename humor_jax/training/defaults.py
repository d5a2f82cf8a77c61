"""What the keys of `train` that are left open come to, on the devices at hand."""

from humor_jax.batching.feeds import Shards
from humor_jax.config.schema import TrainConfig
from humor_jax.models.architecture import Architecture
from humor_jax.runtime.devices import Devices

# A CPU has seconds of arithmetic in a step to save, and an accelerator only milliseconds.
_CPU_SHAPES, _ACCELERATOR_SHAPES = 5, 2
# Dispatching an encoder's arrays takes about as long as an accelerator's step.
_ACCELERATOR_STEPS, _CACHED_STEPS = 8, 32

# Unrolling costs this long to compile for each layer, and scanning costs each step this long for
# each parameter of the layers. docs/performance.md says where the figures come from.
_CPU_COSTS, _ACCELERATOR_COSTS = (1.5, 2.5e-9), (1.7, 3e-11)


def shards(config: TrainConfig, devices: Devices) -> Shards:
    return Shards(len(devices), devices.own, config.accumulation)


def shapes(config: TrainConfig, devices: Devices) -> int | None:
    if not config.packing:
        return None
    return config.shapes or (_CPU_SHAPES if devices.is_cpu else _ACCELERATOR_SHAPES)


def steps_per_call(config: TrainConfig, devices: Devices, cached: bool = False) -> int:
    if cached:
        return _CACHED_STEPS
    return _ACCELERATOR_STEPS if config.packing and not devices.is_cpu else 1


def scan_pays(config: TrainConfig, shape: Architecture, steps: int, devices: Devices) -> bool:
    """Whether a run with nothing in the compilation cache ends sooner with its layers scanned."""
    if config.top_layers:  # A scan would take gradients through the layers that are not trained.
        return False
    per_layer, per_parameter = _CPU_COSTS if devices.is_cpu else _ACCELERATOR_COSTS
    parameters = shape.layers * sum(shape.layer_weights)
    # A scan still compiles two layers: its body, and the top one.
    return steps * config.accumulation * parameters * per_parameter < (shape.layers - 2) * per_layer
