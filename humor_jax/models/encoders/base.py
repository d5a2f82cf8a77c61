"""The base class of encoders, which is all that a head knows of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeVar

from flax import nnx
from jaxtyping import Array, Float

from humor_jax.batching.batch import Batch
from humor_jax.config import schema
from humor_jax.config.part import Part
from humor_jax.config.registry import ENCODERS
from humor_jax.config.schema import EncoderConfig
from humor_jax.models.architecture import Architecture
from humor_jax.models.layers import Key
from humor_jax.models.pooling import Hidden, LayerPools, pool_layers, span_tokens

T = TypeVar("T", bound=type)


@dataclass(frozen=True)
class Execution:
    """Settings for how an encoder is run. They change its results only by rounding."""

    dtype: str = "float32"
    remat: bool = False  # Whether the backward pass recomputes each layer, to save memory.
    # Ranges of layers whose parameters are stacked, so that one scan runs each range.
    stacks: tuple[range, ...] = ()
    layers: int | None = None  # How many of the lowest layers to load and run. None means all.


class Encoder(nnx.Module, Part):
    """An encoder computes a vector for each token of a packed batch.

    It is built as `Encoder(config, architecture, execution, rngs)`, and its `__init__` must set
    `self.size`, the length of a token's vector. `architecture.vocabulary` is the number of token
    ids, and `execution.dtype` is the precision to compute in.
    """

    Config: ClassVar[Any] = EncoderConfig
    starts_from: ClassVar[Literal["checkpoint", "tokenizer", "vectors", "nothing"]] = "tokenizer"
    """What the encoder loads from `encoder.name`. With "tokenizer", its weights start at random."""
    # If False, only `pool` works, and there are no token vectors.
    gives_tokens: ClassVar[bool] = True

    size: int  # The length of a token's vector.
    depth: int = 1  # How many hidden states `__call__` returns.
    pools: int = 2  # How many of `pooling.POOLS` the method `pool` applies to each hidden state.
    stackable_layers: int = 0  # The number of layers if they can be stacked and scanned, or else 0.
    # Whether the encoder uses dropout. If not, training encodes equal sequences in a batch only
    # once.
    drops: bool = True

    def __call__(self, batch: Batch, key: Key = None) -> list[Hidden]:
        """Return every hidden state, from the lowest up, each as float32 [rows, width, size].

        A row of `batch.tokens` holds several headlines, so a token must read only the tokens that
        have the same number in `batch.segments`. `key` is for dropout, and is None outside
        training.
        """
        raise NotImplementedError

    def at_spans(self, batch: Batch, key: Key = None) -> Float[Array, "span_tokens size"]:
        """Return the top layer's vectors for `batch.span_tokens` alone.

        An encoder can override this to avoid computing the other tokens' vectors.
        """
        return span_tokens(self(batch, key)[-1], batch)

    def pool(self, batch: Batch) -> LayerPools:
        """Return each span's pooled vectors in every layer, which the feature cache stores."""
        return pool_layers(self(batch), batch, self.pools)

    def stages(self) -> Sequence[nnx.Module]:
        """Return the submodules from the lowest up.

        `train.top_layers` and `train.layer_decay` count each of them as a layer.
        """
        return [self]

    @classmethod
    def ignores(cls, config: schema.Config) -> Iterable[str]:
        return ["encoder.frozen"] if cls.starts_from == "tokenizer" else []

    @classmethod
    def misfits(cls, config: schema.Config, architecture: Architecture) -> Iterable[str]:
        if architecture.causal and config.views.feature == "context":
            yield "it has no mask token for views.feature=context. Use edit or original"
        if architecture.causal and config.adapt.epochs:
            yield "it has no mask token for adapt.epochs to train with"


def register_encoder(name: str) -> Callable[[T], T]:
    """Register a subclass of `Encoder`, for `encoder.kind`."""
    return ENCODERS.of_class(name, Encoder)
