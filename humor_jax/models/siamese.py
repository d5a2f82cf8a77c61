"""The one model: a shared encoder reads every view, and a head grades the edit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import jax
from jaxtyping import Array, Float

from humor_jax.batching.batch import Batch, Params
from humor_jax.config.schema import Config, EncoderConfig, HeadConfig
from humor_jax.models.blueprint import Blueprint
from humor_jax.models.encoders import ENCODERS
from humor_jax.models.encoders.base import Architecture, Encoder, Execution
from humor_jax.models.heads import HEADS
from humor_jax.models.heads.base import Features, Grades, Head, Inputs, Read
from humor_jax.models.layers import Key, split_key
from humor_jax.models.masked_lm import MaskedLM
from humor_jax.models.pooling import pool_layers


@dataclass(frozen=True)
class Siamese:
    """Pure functions of flat parameters. Equal models hash alike and so share compiled code."""

    views: int
    encoder_config: EncoderConfig
    head_config: HeadConfig
    architecture: Architecture
    execution: Execution

    @classmethod
    def of(cls, config: Config, architecture: Architecture, dtype: str = "float32") -> Self:
        execution = Execution(dtype, config.train.remat, config.train.scan_layers)
        return cls(len(config.views.names), config.encoder, config.head, architecture, execution)

    @cached_property
    def encoder(self) -> Blueprint[Encoder]:
        build, config = ENCODERS[self.encoder_config.kind], self.encoder_config
        return Blueprint(lambda r: build(config, self.architecture, self.execution, r), "encoder.")

    @cached_property
    def head(self) -> Blueprint[Head]:
        encoder, config = self.encoder.abstract, self.encoder_config
        finetuned = config.kind == "transformer" and not config.frozen
        inputs = Inputs(self.views, encoder.size, encoder.depth, finetuned)
        build = HEADS[self.head_config.kind]
        return Blueprint(lambda rngs: build(self.head_config, inputs, rngs), "head.")

    @cached_property
    def masked_lm(self) -> Blueprint[MaskedLM]:
        return Blueprint(lambda r: MaskedLM(self.architecture, self.execution.dtype, r), "mlm.")

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self.encoder.shapes | self.head.shapes

    @property
    def encoder_drops(self) -> bool:
        """Whether training applies dropout inside the encoder. A frozen transformer has none."""
        config = self.encoder_config
        return config.dropout != 0 and not (config.frozen and config.kind == "transformer")

    def read(self, params: Params, batch: Batch, key: Key = None) -> Read:
        with jax.named_scope("encoder"):
            key = key if self.encoder_drops else None
            return self.head.bind(params).read(self.encoder.bind(params), batch, key)

    def pool(self, params: Params, batch: Batch) -> Float[Array, "readings 2 layers size"]:
        with jax.named_scope("encoder"):
            return pool_layers(self.encoder.bind(params)(batch), batch)

    def grade(self, params: Params, features: Features, key: Key = None) -> Grades:
        with jax.named_scope("head"):
            return self.head.bind(params)(features, key)

    def __call__(self, params: Params, batch: Batch, key: Key = None) -> Grades:
        """Grades for a batch whose readings are each edit's views in turn."""
        encoder_key, head_key = split_key(key, 2)
        read = self.read(params, batch, encoder_key)
        return self.grade(params, read.reshape(-1, self.views, *read.shape[1:]), head_key)

    def logits(
        self, params: Params, batch: Batch, key: Key = None
    ) -> Float[Array, "picks vocabulary"]:
        """The masked language model's guesses at the picked tokens."""
        hidden = self.encoder.bind(params).picked(batch, key)
        return self.masked_lm.bind(params)(hidden, params["encoder.embeddings.words"])
