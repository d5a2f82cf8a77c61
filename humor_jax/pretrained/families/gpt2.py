"""GPT-2 and DistilGPT2."""

from typing import Literal

from pydantic import NonNegativeFloat

from humor_jax.models.transformers.gpt2 import Gpt2
from humor_jax.pretrained.families.base import Family, FamilyConfig, Layers, Rate, Size


class Gpt2Config(FamilyConfig):
    n_positions: Size
    n_embd: Size
    n_layer: Layers
    n_head: Size
    n_inner: Size | None = None
    activation_function: Literal["gelu_new"] = "gelu_new"
    scale_attn_weights: Literal[True] = True
    scale_attn_by_inverse_layer_idx: Literal[False] = False
    layer_norm_epsilon: NonNegativeFloat = 1e-5
    resid_pdrop: Rate = 0.1
    attn_pdrop: Rate = 0.1

    def architecture(self) -> Gpt2:
        return Gpt2(
            size=self.n_embd,
            layers=self.n_layer,
            heads=self.n_head,
            inner=self.n_inner or 4 * self.n_embd,
            vocabulary=self.vocab_size,
            positions=self.n_positions,
            epsilon=self.layer_norm_epsilon,
            hidden_dropout=self.resid_pdrop,
            attention_dropout=self.attn_pdrop,
        )


FAMILY = Family(
    name="gpt2",
    prefix="transformer",
    config=Gpt2Config,
    table={
        "encoder.embeddings.words": ["wte.weight"],
        "encoder.embeddings.positions": ["wpe.weight"],
        "encoder.layers.{}.attention_norm": ["h.{}.ln_1"],
        "encoder.layers.{}.qkv": ["h.{}.attn.c_attn"],
        "encoder.layers.{}.output": ["h.{}.attn.c_proj"],
        "encoder.layers.{}.feed_forward_norm": ["h.{}.ln_2"],
        "encoder.layers.{}.expand": ["h.{}.mlp.c_fc"],
        "encoder.layers.{}.contract": ["h.{}.mlp.c_proj"],
        "encoder.norm": ["ln_f"],
    },
    tied={"wte.weight": "lm_head.weight"},
    outputs_first=False,
)
