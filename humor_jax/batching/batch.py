"""The arrays that the host sends to a device: a packed batch and its labels."""

from typing import Any, NamedTuple

from jaxtyping import Float, Int

# A tensor is a NumPy array on the host, and a JAX array on a device. Naming JAX's type here would
# make this package import JAX.
Tensor = Any

# A model's parameters by dotted name, as they are trained, checkpointed and exported.
Params = dict[str, Tensor]

# These are the columns of a table of spans. Before packing, the first column holds the number of
# the span's SEQUENCE. After packing, it holds the ROW of the batch that the sequence was put in.
ROW = SEQUENCE = 0
VIEW_BEGIN, VIEW_END, SPAN_START, SPAN_STOP = 1, 2, 3, 4


class Batch(NamedTuple):
    """Token sequences laid end to end in rows of one width, and the spans that a head reads.

    Each view of each edit has one entry in `spans`, which gives its row, the columns of the whole
    view, and the columns of the replaced words. Unused entries are all zeros. Padding tokens have
    the value `len(spans)` in both `segments` and `span_ids`.
    """

    tokens: Int[Tensor, "rows width"]
    positions: Int[Tensor, "rows width"]  # They restart at 0 in every sequence.
    types: Int[Tensor, "rows width"]
    segments: Int[Tensor, "rows width"]  # A token attends only within its own segment.
    spans: Int[Tensor, "spans 5"]
    span_tokens: Int[Tensor, "span_tokens"]  # The spans' tokens, as flat indices.
    span_ids: Int[Tensor, "span_tokens"]  # The span that each of those tokens belongs to.
    vectors: Float[Tensor, "rows width size"] | None = None  # Only word-vector models use it.


class Labels(NamedTuple):
    """The labels that a loss is given. Each row holds one edit, or the two edits of a pair."""

    grades: Float[Tensor, "rows edits"]
    sources: Float[Tensor, "rows edits"]  # It is 1 for an edit from FunLines, and 0 otherwise.
    judges: Float[Tensor, "rows edits 4"] | None = None  # The share of judges for each grade.


class TrainBatch(NamedTuple):
    """Inputs with their labels and weights.

    A row's weight is 1 over the size of the whole batch, across all devices and microbatches.
    Padding rows have the weight 0.
    """

    inputs: Any  # A Batch, or indices into cached vectors.
    labels: Any  # Labels, or the token ids that were masked.
    weights: Float[Tensor, "rows"]
    features: Float[Tensor, "rows edits features"] | None = None
