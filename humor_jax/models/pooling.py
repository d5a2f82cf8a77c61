"""From token vectors in packed rows to one vector for each span."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from humor_jax.batching.batch import Batch
from humor_jax.models.ops import EXACT, segment_sum, take

Hidden = Float[Array, "rows width size"]
Pooled = Float[Array, "spans size"]


def span_tokens(hidden: Hidden, batch: Batch) -> Float[Array, "span_tokens size"]:
    return take(hidden.reshape(-1, hidden.shape[-1]), batch.span_tokens)


def mean_by_span(tokens: Float[Array, "span_tokens size"], batch: Batch) -> Pooled:
    sums = segment_sum(tokens, batch.span_ids, batch.spans.shape[0])
    return sums / jnp.maximum(batch.spans[:, 4] - batch.spans[:, 3], 1)[:, None]


def span_mean(hidden: Hidden, batch: Batch) -> Pooled:
    """The mean of each span's token vectors."""
    return mean_by_span(span_tokens(hidden, batch), batch)


def headline_mean(hidden: Hidden, batch: Batch) -> Pooled:
    """The mean over the whole sequence that each span lies in, special tokens included."""
    same = (batch.segments[:, :, None] == batch.segments[:, None, :]).astype(hidden.dtype)
    means = jnp.matmul(same / same.sum(axis=2, keepdims=True), hidden, precision=EXACT)
    return _at(means, batch.spans[:, 0], batch.spans[:, 1])


def first_token(hidden: Hidden, batch: Batch) -> Pooled:
    """The first token of each span's sequence, which two joint views share."""
    row, begin = batch.spans[:, 0], batch.spans[:, 1]
    return _at(hidden, row, begin - batch.positions[row, begin])


def outside_span(batch: Batch) -> Bool[Array, "spans width"]:
    """Which columns of its row belong to each span's view but not to the span."""
    _, begin, end, start, stop = batch.spans.T[..., None]
    column = jnp.arange(batch.tokens.shape[1])
    return (begin <= column) & (column < end) & ((column < start) | (stop <= column))


def pool_layers(layers: list[Hidden], batch: Batch) -> Float[Array, "spans 2 layers size"]:
    """The span's mean and the headline's at every layer: what the feature cache holds."""
    spans = [span_mean(hidden, batch) for hidden in layers]
    headlines = [headline_mean(hidden, batch) for hidden in layers]
    return jnp.stack([jnp.stack(spans, axis=1), jnp.stack(headlines, axis=1)], axis=1)


def _at(hidden: Hidden, row: Int[Array, "spans"], column: Int[Array, "spans"]) -> Pooled:
    return take(hidden.reshape(-1, hidden.shape[-1]), row * hidden.shape[1] + column)
