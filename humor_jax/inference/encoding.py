"""Running an encoder over many spans: each distinct sequence once, in full rows."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from humor_jax.batching.batch import Batch, Params
from humor_jax.batching.feeds import stack
from humor_jax.batching.packing import Layout, Shape, doubled, fill, lay_out, row_width
from humor_jax.batching.views import Views
from humor_jax.inference.progress import OnProgress
from humor_jax.models.siamese import Siamese
from humor_jax.runtime.devices import AXIS, Devices

# Tokens in one device's call: enough to keep its matrix units busy.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 2048, 16384
# Any call of up to 500 edits uses one of two batch shapes and one size of result.
_SMALL_SHARE, _SMALL_COST, _SLOTS_IN_A_ROW, FEWEST_RESULTS = 16, 1.5, 16, 1024

Method = Callable[[Siamese, Params, Batch], Array]  # `Siamese.read` or `Siamese.pool`.


class Packed(NamedTuple):
    """Calls of one shape, which between them answer some spans."""

    batches: list[Batch]  # With a leading axis over this process's devices.
    places: list[NDArray]  # [devices, spans]: the row of the result that each span goes to.
    rows: int  # Of the result: the number of spans, rounded up so that few sizes compile.


def pack(views: Views, spans: NDArray, devices: Devices, vectors: NDArray | None = None) -> Packed:
    shape, shards = plan(views, spans, devices)
    packed = Packed([], [], doubled(FEWEST_RESULTS, len(spans)))
    for first in range(0, len(shards), len(devices)):
        call = shards[first : first + len(devices)]
        own = [fill(views, call[device][1], shape, vectors) for device in devices.own]
        places = np.full((len(devices), shape.spans), packed.rows, np.int32)
        for device, (answered, _) in enumerate(call):
            places[device, : len(answered)] = answered
        packed.batches.append(stack(own, (len(own),)))
        packed.places.append(places)
    return packed


def encode(
    method: Method,
    model: Siamese,
    params: Params,
    packed: Packed,
    devices: Devices,
    report: OnProgress | None = None,
) -> Array:
    """A row for each span that was packed, in order. It waits only to `report` the share done."""
    table = None
    for done, (batch, places) in enumerate(zip(packed.batches, packed.places, strict=True)):
        if jax.config.values["jax_disable_jit"] and len(devices) == 1:
            # Under shard_map, every eager operation would be traced as a mapped program of its own.
            values = method(model, params, jax.tree.map(lambda x: jnp.asarray(x[0]), batch))[None]
        else:
            values = compiled(method, model, devices)(params, devices.shard(batch))
        if report and table is not None:
            table.block_until_ready()  # For the call before, with this one on its way.
            report(done / len(packed.batches))
        table = _place(table, values, places, packed.rows)
    assert table is not None
    return table


@lru_cache(maxsize=32)
def compiled(method: Method, model: Siamese, devices: Devices) -> Any:
    def on_device(params: Params, batch: Batch) -> Array:
        values = method(model, params, batch)
        return jax.lax.all_gather(values, AXIS) if len(devices) > 1 else values[None]

    return Devices(devices.members).map(on_device, sharded=(False, True))


@jax.jit(static_argnums=3, donate_argnums=0)
def _place(table: Array | None, values: Array, places: Array, rows: int) -> Array:
    if table is None:
        table = jnp.zeros((rows, *values.shape[2:]), values.dtype)
    return table.at[places].set(values, mode="drop")


def plan(
    views: Views, spans: NDArray, devices: Devices
) -> tuple[Shape, list[tuple[NDArray, Layout]]]:
    """One shape, and for each device's call which of `spans` it answers and its layout."""
    width = row_width(views)
    whole = lay_out(views, spans, width)
    most = max(1, (_CPU_TOKENS if devices.is_cpu else _ACCELERATOR_TOKENS) // width)
    small, each = max(1, most // _SMALL_SHARE), -(-whole.rows // len(devices))
    rows = small if _SMALL_COST * (each + -each % small) < each + -each % most else most
    count = -(-whole.rows // (rows * len(devices))) * len(devices)
    # Rows are dealt out like cards, which evens out the spans in each call.
    turn = whole.row % count
    shards = []
    for shard in range(count):
        mine = turn == shard
        places = np.flatnonzero(mine[whole.spans[:, 0]])
        table = whole.spans[places]
        table[:, 0] = (np.cumsum(mine) - 1)[table[:, 0]]
        layout = Layout(whole.sequences[mine], whole.row[mine] // count, whole.column[mine], table)
        shards.append((places, layout))
    needed = max(max(len(layout.spans), layout.span_tokens) for _, layout in shards)
    slots = doubled(_SLOTS_IN_A_ROW * rows, needed)
    return Shape(rows, width, slots, slots), shards
