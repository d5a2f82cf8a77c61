"""What every encoder offers a head."""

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
    """How an encoder is computed. None of it changes what is computed, beyond rounding."""

    dtype: str = "float32"
    remat: bool = False
    stacks: tuple[range, ...] = ()  # Runs of layers that are each held as a stack, and scanned.
    layers: int | None = None  # How many layers to hold and run, if not all of them.


class Encoder(nnx.Module, Part):
    """Gives a vector for each token of a packed batch.

    It is built as `Encoder(config, architecture, execution, rngs)`, and must set `size`. Of
    `architecture`, `vocabulary` is the number of token ids; `execution.dtype` is the precision.
    """

    Config: ClassVar[Any] = EncoderConfig
    starts_from: ClassVar[Literal["checkpoint", "tokenizer", "vectors", "nothing"]] = "tokenizer"
    """What it takes from `encoder.name`. With a tokenizer alone, its own weights start random."""
    gives_tokens: ClassVar[bool] = True  # Otherwise it offers only `pool`.

    size: int  # The length of a token's vector.
    depth: int = 1  # How many hidden states `__call__` returns.
    pools: int = 2  # How many of `pooling.POOLS` are taken from each.
    stackable_layers: int = 0  # How many layers it has, if `Execution.stacks` can apply to them.
    drops: bool = True  # Without dropout, equal sequences of a batch are encoded once.

    def __call__(self, batch: Batch, key: Key = None) -> list[Hidden]:
        """Every hidden state, from the lowest up, as float32 [rows, width, size].

        A row of `batch.tokens` holds several headlines, so a token may see only those with its
        own `batch.segments`. There is a `key` exactly when dropout is on.
        """
        raise NotImplementedError

    def at_spans(self, batch: Batch, key: Key = None) -> Float[Array, "span_tokens size"]:
        return span_tokens(self(batch, key)[-1], batch)

    def pool(self, batch: Batch) -> LayerPools:
        """What the feature cache holds."""
        return pool_layers(self(batch), batch, self.pools)

    def stages(self) -> Sequence[nnx.Module]:
        """Its modules from the lowest up, for `train.top_layers` and `train.layer_decay`."""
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
