"""What every head does: read vectors from each view, join them, and map the result to outputs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeVar

from flax import nnx
from jaxtyping import Array, Float
from pydantic import Field

from humor_jax.batching.batch import Batch, Tensor
from humor_jax.config import schema
from humor_jax.config.part import Part
from humor_jax.config.registry import HEADS
from humor_jax.config.schema import HeadConfig, Rate
from humor_jax.models.encoders.base import Encoder
from humor_jax.models.layers import Key
from humor_jax.models.pooling import mean_by_span

T = TypeVar("T", bound=type)

# Each span gives a few vectors: one per layer, one per band, or LMML's S, E and C.
SpanVectors = Float[Array, "spans vectors size"]
EditVectors = Float[Array, "edits views vectors size"]
Embedded = Float[Array, "edits width"]
Outputs = Float[Array, "edits outputs"]


@dataclass(frozen=True)
class Inputs:
    """What a head is built for."""

    views: int
    size: int  # The length of a token's vector.
    depth: int  # The encoder's hidden states.
    finetuned: bool  # Whether the encoder is a pretrained transformer that is trained further.
    features: int = 0  # The columns of `data.features`.
    outputs: int = 1  # What the loss wants for each edit.

    @property
    def width(self) -> int:
        """The size of the vector that a head is called with, given the default read and embed."""
        return self.views * self.size + self.features


class PerceptronConfig(HeadConfig):
    hidden: Annotated[int, Field(gt=0, le=100_000)] = 256
    dropout: Rate = 0.4


class Head(nnx.Module, Part):
    """Grades an edit from the vectors of its views.

    It is built as `Head(config, inputs, rngs)`. `inputs` has `width` and `outputs`, the sizes of
    what `__call__` takes and gives; and `views`, `size`, `depth` and `features`, for a head with
    its own `read` or `embed`.
    """

    Config: ClassVar[Any] = HeadConfig
    reads_pooled: ClassVar[bool] = False
    """Whether `select` gives what `read` does, so that a frozen encoder's output is cached."""
    reads_tokens: ClassVar[bool] = True
    solved: ClassVar[bool] = False  # Fitted by solvers/, and not by gradient.

    def read(self, encoder: Encoder, batch: Batch, key: Key) -> SpanVectors:
        """A few vectors for each span. By default one: the span's mean in the top layer."""
        return mean_by_span(encoder.at_spans(batch, key), batch)[:, None]

    def select(self, pooled: Float[Tensor, "spans pools layers size"]) -> SpanVectors:
        """What `read` gives, but from the cache of every layer's span mean and headline mean."""
        return pooled[:, 0, -1:]

    def highest_layer(self) -> int | None:
        """The highest layer that the head reads, counting the embeddings as 0. None means the top.

        A frozen encoder's layers above it are neither loaded nor run.
        """
        return None

    def embed(self, vectors: EditVectors) -> Embedded:
        """One vector for each edit, which `Model.embed` gives. By default, all side by side."""
        return vectors.reshape(vectors.shape[0], -1)

    def __call__(self, x: Embedded, key: Key = None) -> Outputs:
        """[edits, outputs], from `embed`'s vectors followed by the standardised features."""
        raise NotImplementedError

    def layer_weights(self) -> Float[Array, "depth"] | None:
        """How much each layer counts, if the head learns that. A report plots it."""
        return None

    @classmethod
    def ignores(cls, config: schema.Config) -> Iterable[str]:
        return ["kernel"]


def register_head(name: str) -> Callable[[T], T]:
    """Register a subclass of `Head`, for `head.kind`."""
    return HEADS.of_class(name, Head)
