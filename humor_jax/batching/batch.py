"""What crosses from the host to a device."""

from typing import Any, NamedTuple

from jaxtyping import Float, Int

# NumPy on the host and JAX on a device; naming either would make this package import JAX.
Tensor = Any

# A model's parameters by dotted name, as they are trained, checkpointed and exported.
Params = dict[str, Tensor]

# The columns of a table of spans. ROW is the row of a batch that the span lies in; before packing,
# the same column holds the number of its SEQUENCE.
ROW = SEQUENCE = 0
VIEW_BEGIN, VIEW_END, SPAN_START, SPAN_STOP = 1, 2, 3, 4


class Batch(NamedTuple):
    """Token sequences laid end to end in fixed rows, and the spans that a head reads.

    Each view of each edit has one span, which lies within the view's own stretch of a row. Unused
    spans are all zeros. Padding has the segment and the span id `len(spans)`.
    """

    tokens: Int[Tensor, "rows width"]
    positions: Int[Tensor, "rows width"]  # Restart at 0 in every sequence.
    types: Int[Tensor, "rows width"]
    segments: Int[Tensor, "rows width"]  # Tokens attend within their own segment.
    spans: Int[Tensor, "spans 5"]
    span_tokens: Int[Tensor, "span_tokens"]  # As indices into the flattened rows.
    span_ids: Int[Tensor, "span_tokens"]  # The span that each of those belongs to.
    vectors: Float[Tensor, "rows width size"] | None = None  # Word vectors, where they are used.


class Labels(NamedTuple):
    """What a loss knows of a batch. A row is one edit, or the two of a pair."""

    grades: Float[Tensor, "rows edits"]
    sources: Float[Tensor, "rows edits"]  # 1 for FunLines.
    judges: Float[Tensor, "rows edits 4"] | None = None  # The share that gave each grade.


class TrainBatch(NamedTuple):
    """Inputs with their labels. The weights of one update, over all its shards, sum to 1."""

    inputs: Any  # A Batch, or indices into cached vectors.
    labels: Any  # Labels, or the token ids that were masked.
    weights: Float[Tensor, "rows"]
    features: Float[Tensor, "rows edits features"] | None = None
