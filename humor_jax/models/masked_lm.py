"""The masked-language-model head that BERT and its kin were pretrained with."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from humor_jax.models.families.base import TransformerArchitecture
from humor_jax.models.layers import Dense, gelu, layer_norm
from humor_jax.models.ops import matmul


class MaskedLM(nnx.Module):
    def __init__(self, shape: TransformerArchitecture, dtype: str, rngs: nnx.Rngs) -> None:
        self.dtype = dtype
        self.transform = Dense(shape.size, shape.size, rngs, dtype, shape.biased_guesses)
        self.norm = layer_norm(shape.size, shape.epsilon, rngs, shape.biased_guesses)
        self.bias = nnx.Param(jnp.zeros(shape.vocabulary, jnp.float32))

    def __call__(
        self, hidden: Float[Array, "span_tokens size"], words: Float[Array, "vocabulary size"]
    ) -> Float[Array, "span_tokens vocabulary"]:
        """Logits. The output layer is tied to the word embeddings."""
        x = self.norm(gelu(self.transform(hidden)))
        return matmul(words, x.T, self.dtype).T + self.bias[...]
