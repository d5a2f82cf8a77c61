"""The masked-language-model head that BERT and its kin were pretrained with."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from humor_jax.models.families.base import TransformerArchitecture
from humor_jax.models.layers import Dense, gelu, layer_norm
from humor_jax.models.ops import matmul


class MaskedLM(nnx.Module):
    def __init__(self, architecture: TransformerArchitecture, dtype: str, rngs: nnx.Rngs) -> None:
        self.dtype = dtype
        self.transform = Dense(
            architecture.size, architecture.size, rngs, dtype, architecture.masked_lm_biases
        )
        self.norm = layer_norm(
            architecture.size, architecture.epsilon, rngs, architecture.masked_lm_biases
        )
        self.bias = nnx.Param(jnp.zeros(architecture.vocabulary, jnp.float32))

    def __call__(
        self, hidden: Float[Array, "span_tokens size"], words: Float[Array, "vocabulary size"]
    ) -> Float[Array, "span_tokens vocabulary"]:
        """Logits. The output layer is tied to the word embeddings."""
        x = self.norm(gelu(self.transform(hidden)))
        return matmul(words, x.T, self.dtype).T + self.bias[...]
