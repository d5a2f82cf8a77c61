"""LMML's head (section 3.4), in which the edited word attends over the rest of its view."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import jax.numpy as jnp
from flax import nnx
from pydantic import Field

from humor_jax.batching.batch import ROW, Batch
from humor_jax.models.encoders.base import Encoder
from humor_jax.models.heads.base import (
    EditVectors,
    Embedded,
    Head,
    Inputs,
    Outputs,
    PerceptronConfig,
    SpanVectors,
    register_head,
)
from humor_jax.models.layers import Dense, Key, dropout, masked_softmax, split_key, uniform
from humor_jax.models.ops import EXACT, take
from humor_jax.models.pooling import first_token, outside_span, span_mean

_LAYERS = 2  # The head reads this many of the top hidden states, concatenated.

Vector = Literal["S_edit", "E_edit", "C_edit", "S_org", "E_org", "C_org"]
Vectors = Annotated[tuple[Vector, ...], Field(min_length=1, max_length=100)]


@register_head("focus")
class Focus(Head):
    class Config(PerceptronConfig):
        vectors: Vectors = ("C_edit", "C_org", "S_edit", "E_edit")

    def __init__(self, config: Config, inputs: Inputs, rngs: nnx.Rngs) -> None:
        size = inputs.size * min(inputs.depth, _LAYERS)
        self.rate = config.dropout
        self.chosen = tuple((int("org" in name), "SEC".index(name[0])) for name in config.vectors)
        self.attention = nnx.Param(uniform(rngs, (size, size), size))
        self.hidden = Dense(size * len(self.chosen) + inputs.features, config.hidden, rngs)
        self.slope = nnx.Param(jnp.full(1, 0.25, jnp.float32))
        self.output = Dense(config.hidden, inputs.outputs, rngs)

    @classmethod
    def conflicts(cls, config: Any) -> Iterable[str]:
        if (
            any("org" in name for name in config.head.vectors)
            and config.views.feature != "original"
        ):
            yield "head.vectors reads the original, so views.feature must be original"

    def read(self, encoder: Encoder, batch: Batch, key: Key) -> SpanVectors:
        """Return the paper's vectors S (first token), E (span mean) and C (attended context)."""
        hidden = jnp.concatenate(encoder(batch, key)[::-1][:_LAYERS], axis=-1)
        focus = span_mean(hidden, batch)
        rows = take(hidden, batch.spans[:, ROW])
        query = jnp.einsum("de,ne->nd", self.attention[...], focus, precision=EXACT)
        scores = jnp.einsum("nwd,nd->nw", rows, query, precision=EXACT)
        weights = masked_softmax(scores, outside_span(batch))
        context = jnp.einsum("nw,nwd->nd", weights, rows, precision=EXACT)
        return jnp.stack([first_token(hidden, batch), focus, context], axis=1)

    def embed(self, vectors: EditVectors) -> Embedded:
        return jnp.concatenate([vectors[:, view, which] for view, which in self.chosen], axis=-1)

    def __call__(self, x: Embedded, key: Key = None) -> Outputs:
        first, second = split_key(key, 2)
        x = self.hidden(dropout(x, self.rate, first))
        x = jnp.where(x > 0, x, self.slope[...] * x)
        return self.output(dropout(x, self.rate, second))
