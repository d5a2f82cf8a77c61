"""ModernBERT."""

from typing import Literal

from pydantic import BaseModel, NonNegativeFloat

from humor_jax.models.transformers.modernbert import ModernBert
from humor_jax.pretrained.families.base import Family, FamilyConfig, Layers, Rate, Rotary, Size


class Rotaries(BaseModel):
    model_config = FamilyConfig.model_config

    full_attention: Rotary
    sliding_attention: Rotary


class ModernBertConfig(FamilyConfig):
    max_position_embeddings: Size
    hidden_size: Size
    num_hidden_layers: Layers
    num_attention_heads: Size
    intermediate_size: Size
    layer_types: list[Literal["full_attention", "sliding_attention"]]
    local_attention: Size = 128
    rope_parameters: Rotaries
    rope_scaling: None = None
    hidden_activation: Literal["gelu"] = "gelu"
    classifier_activation: Literal["gelu"] = "gelu"
    attention_bias: Literal[False] = False
    mlp_bias: Literal[False] = False
    norm_bias: Literal[False] = False
    classifier_bias: Literal[False] = False
    norm_eps: NonNegativeFloat = 1e-5
    mlp_dropout: Rate = 0.0
    attention_dropout: Rate = 0.0

    def architecture(self) -> ModernBert:
        if len(self.layer_types) != self.num_hidden_layers:
            raise ValueError(f"its layer_types are not {self.num_hidden_layers}, as its layers are")
        rotaries = self.rope_parameters
        return ModernBert(
            size=self.hidden_size,
            layers=self.num_hidden_layers,
            heads=self.num_attention_heads,
            inner=self.intermediate_size,
            vocabulary=self.vocab_size,
            positions=self.max_position_embeddings,
            local=tuple(kind == "sliding_attention" for kind in self.layer_types),
            reach=self.local_attention // 2,
            rotary_bases=(
                rotaries.full_attention.rope_theta,
                rotaries.sliding_attention.rope_theta,
            ),
            epsilon=self.norm_eps,
            hidden_dropout=self.mlp_dropout,
            attention_dropout=self.attention_dropout,
        )


FAMILY = Family(
    name="modernbert",
    prefix="model",
    config=ModernBertConfig,
    table={
        "encoder.embeddings.words": ["embeddings.tok_embeddings.weight"],
        "encoder.embeddings.norm": ["embeddings.norm"],
        "encoder.layers.{}.attention_norm": ["layers.{}.attn_norm"],
        "encoder.layers.{}.qkv": ["layers.{}.attn.Wqkv"],
        "encoder.layers.{}.output": ["layers.{}.attn.Wo"],
        "encoder.layers.{}.feed_forward_norm": ["layers.{}.mlp_norm"],
        "encoder.layers.{}.expand": ["layers.{}.mlp.Wi"],
        "encoder.layers.{}.contract": ["layers.{}.mlp.Wo"],
        "encoder.norm": ["final_norm"],
        "mlm.transform": ["head.dense"],
        "mlm.norm": ["head.norm"],
        "mlm.bias": ["decoder.bias"],
    },
    tied={"embeddings.tok_embeddings.weight": "decoder.weight"},
)
