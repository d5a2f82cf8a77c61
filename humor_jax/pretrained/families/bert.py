"""BERT, and the models saved as one, such as MiniLM."""

from typing import Literal

from pydantic import NonNegativeFloat

from humor_jax.models.architecture import Architecture
from humor_jax.models.transformers.bert import Bert
from humor_jax.pretrained.families.base import (
    Family,
    FamilyConfig,
    Index,
    Layers,
    Rate,
    Shapes,
    Size,
)


class BertConfig(FamilyConfig):
    max_position_embeddings: Size
    hidden_size: Size
    num_hidden_layers: Layers
    num_attention_heads: Size
    intermediate_size: Size
    hidden_act: Literal["gelu"] = "gelu"
    type_vocab_size: Index = 2
    layer_norm_eps: NonNegativeFloat = 1e-12
    hidden_dropout_prob: Rate = 0.1
    attention_probs_dropout_prob: Rate = 0.1

    def architecture(self) -> Bert:
        return Bert(
            size=self.hidden_size,
            layers=self.num_hidden_layers,
            heads=self.num_attention_heads,
            inner=self.intermediate_size,
            vocabulary=self.vocab_size,
            positions=self.max_position_embeddings,
            types=self.type_vocab_size,
            epsilon=self.layer_norm_eps,
            hidden_dropout=self.hidden_dropout_prob,
            attention_dropout=self.attention_probs_dropout_prob,
        )


def shapes(shape: Architecture) -> Shapes:
    """Our parameters, in the order in which stored fingerprints hash them."""
    size = shape.size
    found = {
        "encoder.embeddings.words": (shape.vocabulary, size),
        "encoder.embeddings.positions": (shape.positions, size),
        **_norm("encoder.embeddings.norm", size),
    }
    if shape.types:
        found["encoder.embeddings.types"] = (shape.types, size)
    for layer in range(shape.layers):
        block = f"encoder.layers.{layer}"
        found |= _dense(f"{block}.qkv", size, 3 * size)
        found |= _dense(f"{block}.output", size, size)
        found |= _norm(f"{block}.attention_norm", size)
        found |= _dense(f"{block}.expand", size, shape.inner)
        found |= _dense(f"{block}.contract", shape.inner, size)
        found |= _norm(f"{block}.final_norm", size)
    return found


def _dense(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}.kernel": (inputs, outputs), f"{name}.bias": (outputs,)}


def _norm(name: str, size: int) -> Shapes:
    return {f"{name}.scale": (size,), f"{name}.bias": (size,)}


ENCODER = {
    "encoder.embeddings.words": ["embeddings.word_embeddings.weight"],
    "encoder.embeddings.positions": ["embeddings.position_embeddings.weight"],
    "encoder.embeddings.types": ["embeddings.token_type_embeddings.weight"],
    "encoder.embeddings.norm": ["embeddings.LayerNorm"],
    "encoder.layers.{}.qkv": [
        "encoder.layer.{}.attention.self.query",
        "encoder.layer.{}.attention.self.key",
        "encoder.layer.{}.attention.self.value",
    ],
    "encoder.layers.{}.output": ["encoder.layer.{}.attention.output.dense"],
    "encoder.layers.{}.attention_norm": ["encoder.layer.{}.attention.output.LayerNorm"],
    "encoder.layers.{}.expand": ["encoder.layer.{}.intermediate.dense"],
    "encoder.layers.{}.contract": ["encoder.layer.{}.output.dense"],
    "encoder.layers.{}.final_norm": ["encoder.layer.{}.output.LayerNorm"],
}

FAMILY = Family(
    name="bert",
    prefix="bert",
    config=BertConfig,
    table={
        **ENCODER,
        "mlm.transform": ["cls.predictions.transform.dense"],
        "mlm.norm": ["cls.predictions.transform.LayerNorm"],
        "mlm.bias": ["cls.predictions.bias"],
    },
    tied={
        "embeddings.word_embeddings.weight": "cls.predictions.decoder.weight",
        "cls.predictions.bias": "cls.predictions.decoder.bias",
    },
    shapes=shapes,
)
