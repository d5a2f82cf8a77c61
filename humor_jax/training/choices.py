"""Resolving the keys of `train` that default to `auto`, for one run on the devices at hand.

Each choice weighs the time spent compiling against the time saved in the steps. None of them
changes what is computed. docs/performance.md says where the figures below come from.
"""

from typing import NamedTuple, Self

from humor_jax.batching.feeds import Shards
from humor_jax.batching.order import Order
from humor_jax.batching.views import Views
from humor_jax.config.schema import TrainConfig
from humor_jax.models.siamese import Siamese
from humor_jax.runtime.devices import Devices
from humor_jax.training.calendar import Calendar


class _Costs(NamedTuple):
    """Estimated costs in seconds. The last two are per step and per weight of a layer."""

    compiling_a_layer: float
    scanning: float  # A scanned layer is this much slower than an unrolled one.
    unpruned_top: float  # The top layer spends this on tokens that the head does not read.


_CPU, _ACCELERATOR = _Costs(1.5, 2e-9, 3e-8), _Costs(3.5, 1e-11, 1e-11)
_CPU_FLOPS_PER_SECOND = 2e11
# A second, third, fourth and fifth batch shape each save about this share of a step in padding.
_SAVED_BY_FURTHER_SHAPES = 0.09, 0.025, 0.01, 0.005
_ACCELERATOR_SHAPES = 2
# Dispatching the many arrays of unrolled layers takes about as long as an accelerator's step, and
# a step on cached vectors takes far less. Such runs therefore take several steps in each call.
_UNROLLED_STEPS_PER_CALL, _CACHED_STEPS_PER_CALL = 8, 32


class Choices(NamedTuple):
    """How a run is compiled and how its batches are laid out, with every `auto` resolved."""

    model: Siamese  # The layers that are to be scanned are stacked in this model.
    devices: Devices  # These have `train.autotune` applied.
    calendar: Calendar
    shards: Shards
    shapes: int | None  # The number of batch shapes to compile, or None to pad and not pack.
    # Whether sizes that depend on the data are rounded up, so that runs on similar data share one
    # compiled program. It is set on accelerators, where a short run mostly waits for the compiler.
    rounds_sizes: bool

    @classmethod
    def of(
        cls,
        config: TrainConfig,
        model: Siamese,
        order: Order,
        views: Views,
        devices: Devices,
        cached: bool = False,
    ) -> Self:
        """Make the choices for one run.

        With `cached`, the steps read a frozen encoder's vectors and do not run the encoder.
        """
        steps, architecture = (
            Calendar.of(config, order.steps_per_epoch, 1).total,
            model.architecture,
        )
        tokens = order.batch_size * order.rows.shape[1] * model.views * views.lengths.mean()
        weights = 0 if cached else architecture.layers * sum(architecture.layer_weights)
        flops = 6 * weights * tokens * steps
        stacks = () if cached else _stacks(config, model, steps, devices.is_cpu)
        if cached:
            shapes, steps_per_call = 1, _CACHED_STEPS_PER_CALL
        elif devices.is_cpu:
            shapes, steps_per_call = _cpu_shapes(flops, len(stacks) or architecture.layers), 1
        elif stacks or not config.packing:
            shapes, steps_per_call = 1, 1
        else:
            shapes, steps_per_call = _ACCELERATOR_SHAPES, _UNROLLED_STEPS_PER_CALL
        return cls(
            model.with_stacks(stacks),
            devices.tuned(config.autotune, flops),
            Calendar.of(config, order.steps_per_epoch, steps_per_call),
            Shards(len(devices), devices.own, config.accumulation),
            (config.shapes or shapes) if config.packing else None,
            rounds_sizes=not devices.is_cpu,
        )


def _cpu_shapes(flops: float, compiled_layers: int) -> int:
    """Count the batch shapes that save a run of `flops` more time than they take to compile."""
    if not compiled_layers:  # An encoder without transformer layers has no estimate of its cost.
        return 1 + len(_SAVED_BY_FURTHER_SHAPES)
    # The embeddings, the head and the optimiser take about as long to compile as one more layer.
    seconds = float(flops / _CPU_FLOPS_PER_SECOND)
    compiling = _CPU.compiling_a_layer * (compiled_layers + 1)
    return 1 + sum(share * seconds > compiling for share in _SAVED_BY_FURTHER_SHAPES)


def _stacks(config: TrainConfig, model: Siamese, steps: int, on_cpu: bool) -> tuple[range, ...]:
    """Return the ranges of layers to scan, or none if the layers are to be unrolled.

    A scan compiles faster and steps more slowly. `auto` scans if the run would then end sooner,
    starting from an empty compilation cache.
    """
    layers, costs = model.encoder.abstract.stackable_layers, _CPU if on_cpu else _ACCELERATOR
    work = steps * config.accumulation * sum(model.architecture.layer_weights)
    pays = layers * work * costs.scanning < (layers - 2) * costs.compiling_a_layer
    if not (layers and (pays if config.scan_layers == "auto" else config.scan_layers)):
        return ()
    # The layers that are not trained get a scan of their own, which computes no gradients. The top
    # layer can skip the tokens that the head does not read, but only if it is outside the scan.
    untrained = max(0, layers - (config.top_layers or layers))
    prunes = work * costs.unpruned_top > costs.compiling_a_layer
    ends = sorted({0, untrained, layers - prunes, layers})
    return tuple(map(range, ends, ends[1:]))
