"""What crosses from the host to a device."""

from typing import Any, NamedTuple

from jaxtyping import Float, Int

# NumPy on the host and JAX on a device; naming either would make `data` import JAX.
Tensor = Any

# A model's parameters by dotted name, as they are trained, checkpointed and exported.
Params = dict[str, Tensor]


class Batch(NamedTuple):
    """Token sequences laid end to end in fixed rows, and the places a head reads.

    A *reading* is one view of one edit: the columns `begin:end` of a row, with its span at
    `start:stop`. Unused readings are all zeros. Padding tokens and unused picks belong to
    segment or owner `len(readings)`, which segment sums drop.
    """

    tokens: Int[Tensor, "rows width"]
    positions: Int[Tensor, "rows width"]  # Restart at 0 in every sequence.
    types: Int[Tensor, "rows width"]
    segments: Int[Tensor, "rows width"]  # Tokens attend within their own segment.
    readings: Int[Tensor, "readings 5"]  # row, begin, end, start, stop
    picks: Int[Tensor, "picks"]  # Every span token, as an index into the flattened rows.
    owners: Int[Tensor, "picks"]  # The reading that each pick belongs to.
    vectors: Float[Tensor, "rows width size"] | None = None  # Word vectors, where they are used.


class Graded(NamedTuple):
    """Training inputs with their targets. The weights of one update sum to its loss's scale."""

    inputs: Any  # A Batch, or indices into cached features.
    targets: Tensor
    weights: Float[Tensor, "examples"]
    sources: Int[Tensor, "examples"] | None = None  # 1 for FunLines.
