"""Running an encoder over many readings: each distinct sequence once, in full rows."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Batch, Params
from humor_jax.batching.packing import Layout, Shape, doubled, fill, lay_out, row_width
from humor_jax.batching.views import Views
from humor_jax.models.siamese import Siamese
from humor_jax.parallel import AXIS, Devices

# Tokens in one device's call: enough to keep its matrix units busy.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 2048, 16384

Method = Callable[[Siamese, Params, Batch], jax.Array]


@lru_cache(maxsize=32)
def compiled(method: Method, model: Siamese, devices: Devices) -> Callable[..., jax.Array]:
    return devices.map(lambda _, p, batch: jax.lax.all_gather(method(model, p, batch), AXIS))


def call(
    method: Method, model: Siamese, devices: Devices, params: Params, stacked: Batch
) -> jax.Array:
    """Apply `method` to one batch on each device."""
    if jax.config.values["jax_disable_jit"] and len(devices) == 1:
        # Under shard_map, every eager operation would be traced as a mapped program of its own.
        return method(model, params, jax.device_put(jax.tree.map(lambda x: x[0], stacked)))[None]
    return compiled(method, model, devices)((), params, stacked)


def read_all(
    method: Method,
    model: Siamese,
    params: Params,
    devices: Devices,
    views: Views,
    readings: NDArray,
    vectors: NDArray | None = None,
) -> NDArray:
    """Apply `Siamese.read` or `Siamese.pool`; one result for each of `readings`, in order."""
    shape, shares = plan(views, readings, devices)

    def calls() -> Iterator[tuple[list[NDArray], jax.Array]]:
        for first in range(0, len(shares), len(devices)):
            group = shares[first : first + len(devices)]
            batches = [fill(views, layout, shape, vectors) for _, layout in group]
            stacked = jax.tree.map(lambda *parts: np.stack(parts), *batches)
            yield [places for places, _ in group], call(method, model, devices, params, stacked)

    pending = list(calls())  # Everything is dispatched before anything is awaited.
    like = pending[0][1]
    result = np.empty((len(readings), *like.shape[2:]), like.dtype)
    while pending:
        group, output = pending.pop(0)
        for places, values in zip(group, np.asarray(output), strict=True):
            result[places] = values[: len(places)]
    return result


def plan(
    views: Views, readings: NDArray, devices: Devices
) -> tuple[Shape, list[tuple[NDArray, Layout]]]:
    """One shape, and for each device's call its layout and which of `readings` it answers."""
    width = row_width(views)
    whole = lay_out(views, readings, width)
    most = max(1, (_CPU_TOKENS if devices.is_cpu else _ACCELERATOR_TOKENS) // width)
    rows = min(most, doubled(1, -(-whole.rows // len(devices))))
    count = -(-whole.rows // (rows * len(devices))) * len(devices)
    # Rows are dealt out like cards, which evens out the readings and picks in each call.
    turn = whole.row % count
    shares = []
    for share in range(count):
        mine = turn == share
        places = np.flatnonzero(mine[whole.readings[:, 0]])
        table = whole.readings[places]
        table[:, 0] = (np.cumsum(mine) - 1)[table[:, 0]]
        layout = Layout(whole.sequences[mine], whole.row[mine] // count, whole.column[mine], table)
        shares.append((places, layout))
    needed = max(max(len(layout.readings), layout.picks) for _, layout in shares)
    slots = doubled(8 * rows, needed)
    return Shape(rows, width, slots, slots), shares
