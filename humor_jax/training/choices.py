"""What the keys of `train` that are left open come to, for one run on the devices at hand.

Each choice weighs time spent compiling against time saved in the steps. None of them changes the
mathematics. docs/performance.md says where the figures come from.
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
    """In seconds. A step's are for each weight in the layers concerned."""

    compiling_a_layer: float
    scanning: float  # What a scan adds to a step.
    unpruned_top: float  # What the top layer adds to a step by computing tokens that nobody reads.


_CPU, _ACCELERATOR = _Costs(1.5, 2e-9, 3e-8), _Costs(3.5, 1e-11, 1e-11)
# A CPU has seconds of arithmetic in a step to save, and an accelerator only milliseconds.
_CPU_SHAPES, _ACCELERATOR_SHAPES = 5, 2
# Dispatching the arrays of unstacked layers takes about as long as an accelerator's step.
_UNSTACKED_STEPS, _CACHED_STEPS = 8, 32


class Choices(NamedTuple):
    model: Siamese  # With its layers stacked, if they are scanned.
    devices: Devices  # With `train.autotune` applied.
    calendar: Calendar
    shards: Shards
    shapes: int | None  # How many sizes of packed batch are compiled. None pads instead.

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
        """`cached` means that the steps read a frozen encoder's vectors and do not run it."""
        steps = Calendar.of(config, order.steps_per_epoch, 1).total
        stacks = () if cached else _stacks(config, model, steps, devices.is_cpu)
        if cached:
            shapes, steps_per_call = 1, _CACHED_STEPS
        elif devices.is_cpu:
            shapes, steps_per_call = _CPU_SHAPES, 1
        elif stacks or not config.packing:
            shapes, steps_per_call = 1, 1
        else:
            shapes, steps_per_call = _ACCELERATOR_SHAPES, _UNSTACKED_STEPS
        tokens = order.batch_size * order.rows.shape[1] * model.views * views.lengths.mean()
        shape = model.architecture
        flops = 0 if cached else 6 * shape.layers * sum(shape.layer_weights) * tokens * steps
        return cls(
            model.with_stacks(stacks),
            devices.tuned(config.autotune, flops),
            Calendar.of(config, order.steps_per_epoch, steps_per_call),
            shards_of(config, devices),
            (config.shapes or shapes) if config.packing else None,
        )


def shards_of(config: TrainConfig, devices: Devices) -> Shards:
    return Shards(len(devices), devices.own, config.accumulation)


def _stacks(config: TrainConfig, model: Siamese, steps: int, on_cpu: bool) -> tuple[range, ...]:
    """The runs of layers to scan. `auto` scans if the run then ends sooner from a cold cache."""
    layers, costs = model.encoder.abstract.stackable_layers, _CPU if on_cpu else _ACCELERATOR
    work = steps * config.accumulation * sum(model.architecture.layer_weights)
    pays = layers * work * costs.scanning < (layers - 2) * costs.compiling_a_layer
    if not (layers and (pays if config.scan_layers == "auto" else config.scan_layers)):
        return ()
    # Layers that are not trained get their own scan, which takes no gradients. The top layer can
    # skip unread tokens only if it stands alone.
    untrained = max(0, layers - (config.top_layers or layers))
    prunes = work * costs.unpruned_top > costs.compiling_a_layer
    ends = sorted({0, untrained, layers - prunes, layers})
    return tuple(map(range, ends, ends[1:]))
