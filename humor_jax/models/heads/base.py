"""The base class of heads, which read vectors from each view and map them to outputs."""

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

# A head reads a few vectors for each span, such as one for each layer or each band of layers.
SpanVectors = Float[Array, "spans vectors size"]
EditVectors = Float[Array, "edits views vectors size"]
Embedded = Float[Array, "edits width"]
Outputs = Float[Array, "edits outputs"]


@dataclass(frozen=True)
class Inputs:
    """The sizes that a head is built for."""

    views: int  # The number of views of each edit.
    size: int  # The length of a token's vector.
    depth: int  # The number of hidden states that the encoder returns.
    finetuned: bool  # Whether the encoder is a pretrained transformer that is trained further.
    features: int = 0  # The number of columns in `data.features`.
    outputs: int = 1  # The number of outputs that the loss needs for each edit.

    @property
    def width(self) -> int:
        """The length of the head's input vector, with the default `read` and `embed`."""
        return self.views * self.size + self.features


class PerceptronConfig(HeadConfig):
    hidden: Annotated[int, Field(gt=0, le=100_000)] = 256
    dropout: Rate = 0.4


class Head(nnx.Module, Part):
    """A head computes an edit's outputs from the encoder's vectors for its views.

    It works in three steps: `read` takes a few vectors from each view, `embed` joins them into one
    vector for the edit, and `__call__` maps that to the outputs. Most heads define only the last.

    It is built as `Head(config, inputs, rngs)`. `inputs.width` and `inputs.outputs` are the sizes
    that `__call__` takes and returns. A head with its own `read` or `embed` can also use
    `inputs.views`, `inputs.size`, `inputs.depth` and `inputs.features`.
    """

    Config: ClassVar[Any] = HeadConfig
    reads_pooled: ClassVar[bool] = False
    """Whether `select` can stand in for `read`. If so, a frozen encoder's vectors are cached."""
    reads_tokens: ClassVar[bool] = True  # Whether the head needs an encoder at all.
    solved: ClassVar[bool] = False  # Whether `solvers/` fits the head, without gradient steps.

    def read(self, encoder: Encoder, batch: Batch, key: Key) -> SpanVectors:
        """Run the encoder, and return [spans, vectors, size].

        The default is one vector for each span: the mean of its tokens in the top layer.
        """
        return mean_by_span(encoder.at_spans(batch, key), batch)[:, None]

    def select(self, pooled: Float[Tensor, "spans pools layers size"]) -> SpanVectors:
        """Return the same vectors as `read`, but take them from the feature cache.

        `pooled` is [spans, pools, layers, size]. Pool 0 is the mean over the span, and pool 1 is
        the mean over the whole headline.
        """
        return pooled[:, 0, -1:]

    def highest_layer(self) -> int | None:
        """Return the highest layer that the head reads, or None for the top one.

        The embeddings count as layer 0. A frozen encoder's layers above this one are neither loaded
        nor run.
        """
        return None

    def embed(self, vectors: EditVectors) -> Embedded:
        """Join [edits, views, vectors, size] into one vector for each edit.

        The default concatenates them. `Model.embed` returns these vectors.
        """
        return vectors.reshape(vectors.shape[0], -1)

    def __call__(self, x: Embedded, key: Key = None) -> Outputs:
        """Return [edits, outputs]. `x` holds `embed`'s vectors, then any standardised features."""
        raise NotImplementedError

    def layer_weights(self) -> Float[Array, "depth"] | None:
        """Return the weight of each encoder layer, if the head learns a mix. Reports plot it."""
        return None

    @classmethod
    def ignores(cls, config: schema.Config) -> Iterable[str]:
        return ["kernel"]


def register_head(name: str) -> Callable[[T], T]:
    """Register a subclass of `Head`, for `head.kind`."""
    return HEADS.of_class(name, Head)
