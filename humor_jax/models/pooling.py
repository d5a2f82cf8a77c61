"""Pooling turns the token vectors of a packed batch into one vector for each span.

A span is the run of tokens that a head reads in one view, such as the words of the edit.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from humor_jax.batching.batch import ROW, SPAN_START, SPAN_STOP, VIEW_BEGIN, VIEW_END, Batch
from humor_jax.models.ops import EXACT, segment_sum, take

Hidden = Float[Array, "rows width size"]
Pooled = Float[Array, "spans size"]
LayerPools = Float[Array, "spans pools layers size"]


def span_tokens(hidden: Hidden, batch: Batch) -> Float[Array, "span_tokens size"]:
    """Gather the vectors of the tokens that lie in a span."""
    return take(hidden.reshape(-1, hidden.shape[-1]), batch.span_tokens)


def mean_by_span(tokens: Float[Array, "span_tokens size"], batch: Batch) -> Pooled:
    """Average the vectors that `span_tokens` gathered, within each span."""
    sums = segment_sum(tokens, batch.span_ids, batch.spans.shape[0])
    return sums / jnp.maximum(batch.spans[:, SPAN_STOP] - batch.spans[:, SPAN_START], 1)[:, None]


def span_mean(hidden: Hidden, batch: Batch) -> Pooled:
    """Return the mean of each span's token vectors."""
    return mean_by_span(span_tokens(hidden, batch), batch)


def headline_mean(hidden: Hidden, batch: Batch) -> Pooled:
    """Return the mean over the whole sequence that each span lies in, special tokens included."""
    same = (batch.segments[:, :, None] == batch.segments[:, None, :]).astype(hidden.dtype)
    means = jnp.matmul(same / same.sum(axis=2, keepdims=True), hidden, precision=EXACT)
    return _at(means, batch.spans[:, ROW], batch.spans[:, VIEW_BEGIN])


def first_token(hidden: Hidden, batch: Batch) -> Pooled:
    """Return the first token of each span's sequence. With `views.joint`, both views share it."""
    row, begin = batch.spans[:, ROW], batch.spans[:, VIEW_BEGIN]
    return _at(hidden, row, begin - batch.positions[row, begin])


def outside_span(batch: Batch) -> Bool[Array, "spans width"]:
    """For each span, mark the columns of its row that are in its view but outside the span."""
    _, begin, end, start, stop = batch.spans.T[..., None]
    column = jnp.arange(batch.tokens.shape[1])
    return (begin <= column) & (column < end) & ((column < start) | (stop <= column))


def last_token(hidden: Hidden, batch: Batch) -> Pooled:
    """Return the last token of each span's view. In a causal model, only it sees the whole view."""
    return _at(hidden, batch.spans[:, ROW], batch.spans[:, VIEW_END] - 1)


POOLS = {"span": span_mean, "headline": headline_mean, "last": last_token}


def pool_layers(layers: list[Hidden], batch: Batch, pools: int) -> LayerPools:
    """Apply the first `pools` functions of `POOLS` to every layer's hidden states."""
    chosen = list(POOLS.values())[:pools]
    return jnp.stack([jnp.stack([pool(x, batch) for x in layers], 1) for pool in chosen], 1)


def _at(hidden: Hidden, row: Int[Array, "spans"], column: Int[Array, "spans"]) -> Pooled:
    return take(hidden.reshape(-1, hidden.shape[-1]), row * hidden.shape[1] + column)
