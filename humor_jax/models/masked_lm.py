"""The masked-language-model head that BERT and similar encoders were pretrained with."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from humor_jax.models.families.base import TransformerArchitecture
from humor_jax.models.layers import Dense, gelu, layer_norm
from humor_jax.models.ops import matmul


class MaskedLM(nnx.Module):
    def __init__(self, architecture: TransformerArchitecture, dtype: str, rngs: nnx.Rngs) -> None:
        size, biases = architecture.size, architecture.masked_lm_biases
        self.dtype = dtype
        self.transform = Dense(size, size, rngs, dtype, biases)
        self.norm = layer_norm(size, architecture.epsilon, rngs, biases)
        self.bias = nnx.Param(jnp.zeros(architecture.vocabulary, jnp.float32))

    def __call__(
        self, hidden: Float[Array, "span_tokens size"], words: Float[Array, "vocabulary size"]
    ) -> Float[Array, "span_tokens vocabulary"]:
        """Return each token's logits. The embedding matrix `words` serves as the output layer."""
        x = self.norm(gelu(self.transform(hidden)))
        return matmul(words, x.T, self.dtype).T + self.bias[...]
