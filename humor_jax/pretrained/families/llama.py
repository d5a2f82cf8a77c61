"""Llama, and the models saved as one, such as SmolLM2."""

from typing import Literal

from pydantic import NonNegativeFloat

from humor_jax.models.transformers.llama import Llama
from humor_jax.pretrained.families.base import Family, FamilyConfig, Layers, Rate, Rotary, Size


class LlamaConfig(FamilyConfig):
    max_position_embeddings: Size
    hidden_size: Size
    num_hidden_layers: Layers
    num_attention_heads: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    intermediate_size: Size
    rope_parameters: Rotary
    rope_scaling: None = None
    hidden_act: Literal["silu"] = "silu"
    attention_bias: Literal[False] = False
    mlp_bias: Literal[False] = False
    rms_norm_eps: NonNegativeFloat = 1e-6
    attention_dropout: Rate = 0.0
    tie_word_embeddings: bool = False

    def architecture(self) -> Llama:
        heads = self.num_attention_heads
        if heads % (key_heads := self.num_key_value_heads or heads):
            raise ValueError(f"its {key_heads} key heads do not divide its {heads} heads")
        return Llama(
            size=self.hidden_size,
            layers=self.num_hidden_layers,
            heads=heads,
            key_heads=key_heads,
            head_size=self.head_dim or self.hidden_size // heads,
            inner=self.intermediate_size,
            vocabulary=self.vocab_size,
            positions=self.max_position_embeddings,
            rotary_base=self.rope_parameters.rope_theta,
            epsilon=self.rms_norm_eps,
            hidden_dropout=0.0,
            attention_dropout=self.attention_dropout,
        )


FAMILY = Family(
    name="llama",
    prefix="model",
    config=LlamaConfig,
    table={
        "encoder.embeddings.words": ["embed_tokens.weight"],
        "encoder.layers.{}.attention_norm": ["layers.{}.input_layernorm"],
        "encoder.layers.{}.query": ["layers.{}.self_attn.q_proj"],
        "encoder.layers.{}.key": ["layers.{}.self_attn.k_proj"],
        "encoder.layers.{}.value": ["layers.{}.self_attn.v_proj"],
        "encoder.layers.{}.output": ["layers.{}.self_attn.o_proj"],
        "encoder.layers.{}.feed_forward_norm": ["layers.{}.post_attention_layernorm"],
        "encoder.layers.{}.gate": ["layers.{}.mlp.gate_proj"],
        "encoder.layers.{}.expand": ["layers.{}.mlp.up_proj"],
        "encoder.layers.{}.contract": ["layers.{}.mlp.down_proj"],
        "encoder.norm": ["norm"],
    },
    tied={"embed_tokens.weight": "lm_head.weight"},
)
