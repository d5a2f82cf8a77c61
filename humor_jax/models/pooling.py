"""From token vectors in packed rows to one vector for each reading."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from humor_jax.batching.batch import Batch

Hidden = Float[Array, "rows width size"]


def pick(hidden: Hidden, batch: Batch) -> Float[Array, "picks size"]:
    return hidden.reshape(-1, hidden.shape[-1])[batch.picks]


def span_mean(picked: Float[Array, "picks size"], batch: Batch) -> Float[Array, "readings size"]:
    sums = jax.ops.segment_sum(picked, batch.owners, batch.readings.shape[0])
    return sums / jnp.maximum(batch.readings[:, 4] - batch.readings[:, 3], 1)[:, None]


def headline_mean(hidden: Hidden, batch: Batch) -> Float[Array, "readings size"]:
    """The mean over the whole sequence that each reading lies in, special tokens included."""
    segments, count = batch.segments.ravel(), batch.readings.shape[0]
    sums = jax.ops.segment_sum(hidden.reshape(-1, hidden.shape[-1]), segments, count)
    sizes = jax.ops.segment_sum(jnp.ones(segments.shape), segments, count)
    own = batch.segments[batch.readings[:, 0], batch.readings[:, 1]]
    return (sums / jnp.maximum(sizes, 1)[:, None])[own]


def first_token(hidden: Hidden, batch: Batch) -> Float[Array, "readings size"]:
    """The first token of each reading's sequence, which two joint views share."""
    row, begin = batch.readings[:, 0], batch.readings[:, 1]
    return hidden[row, begin - batch.positions[row, begin]]


def outside_span(batch: Batch) -> Bool[Array, "readings width"]:
    """Which columns of its row belong to each reading's view but not to its span."""
    _, begin, end, start, stop = batch.readings.T[..., None]
    column = jnp.arange(batch.tokens.shape[1])
    return (begin <= column) & (column < end) & ((column < start) | (stop <= column))


def pool_layers(layers: list[Hidden], batch: Batch) -> Float[Array, "readings 2 layers size"]:
    """The span's mean and the headline's at every layer: what the feature cache holds."""
    spans = [span_mean(pick(hidden, batch), batch) for hidden in layers]
    headlines = [headline_mean(hidden, batch) for hidden in layers]
    return jnp.stack([jnp.stack(spans, axis=1), jnp.stack(headlines, axis=1)], axis=1)
