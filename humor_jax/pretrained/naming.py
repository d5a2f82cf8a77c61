"""How Hugging Face's names and layouts map to ours, in both directions."""

import re
from collections.abc import Mapping
from typing import Any

from humor_jax.models.encoders.base import Architecture

FAMILIES = ("bert", "roberta", "distilbert")

_BERT_BLOCK = {
    "qkv": [f"attention.self.{part}" for part in ("query", "key", "value")],
    "output": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "expand": ["intermediate.dense"],
    "contract": ["output.dense"],
    "final_norm": ["output.LayerNorm"],
}
_DISTILBERT_BLOCK = {
    "qkv": [f"attention.{part}_lin" for part in "qkv"],
    "output": ["attention.out_lin"],
    "attention_norm": ["sa_layer_norm"],
    "expand": ["ffn.lin1"],
    "contract": ["ffn.lin2"],
    "final_norm": ["output_layer_norm"],
}
# The transform, its norm, and the owner of the output bias.
_MASKED_LM = {
    "bert": (
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
        "cls.predictions",
    ),
    "roberta": ("lm_head.dense", "lm_head.layer_norm", "lm_head"),
    "distilbert": ("vocab_transform", "vocab_layer_norm", "vocab_projector"),
}
# Buffers and task heads: in a checkpoint, but no part of its encoder.
NOT_ENCODER = re.compile(
    r"embeddings\.(position|token_type)_ids|(pooler|cls|lm_head|vocab_\w+|(pre_)?classifier|"
    r"qa_outputs)\..*"
)


def canonical(name: str) -> str:
    """A checkpoint's name for a tensor, without its model prefix or old LayerNorm spelling."""
    name = re.sub(rf"^({'|'.join(FAMILIES)})\.", "", name)
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))


def encoder_names(family: str, shape: Architecture) -> dict[str, list[str]]:
    """For each of our parameters, the tensors it is made of.

    Several are joined along the output axis, and a `kernel` is their transpose.
    """
    names = {
        "encoder.embeddings.words": ["embeddings.word_embeddings.weight"],
        "encoder.embeddings.positions": ["embeddings.position_embeddings.weight"],
        **_module("encoder.embeddings.norm", ["embeddings.LayerNorm"]),
    }
    if shape.types:
        names["encoder.embeddings.types"] = ["embeddings.token_type_embeddings.weight"]
    distil = family == "distilbert"
    for layer in range(shape.layers):
        stem = f"{'transformer' if distil else 'encoder'}.layer.{layer}"
        for ours, theirs in (_DISTILBERT_BLOCK if distil else _BERT_BLOCK).items():
            names |= _module(f"encoder.layers.{layer}.{ours}", [f"{stem}.{t}" for t in theirs])
    return names


def masked_lm_names(family: str) -> dict[str, list[str]]:
    transform, norm, output = _MASKED_LM[family]
    names = _module("mlm.transform", [transform]) | _module("mlm.norm", [norm])
    return names | {"mlm.bias": [f"{output}.bias"]}


def _module(ours: str, theirs: list[str]) -> dict[str, list[str]]:
    weight = "scale" if ours.endswith("norm") else "kernel"
    return {
        f"{ours}.{weight}": [f"{name}.weight" for name in theirs],
        f"{ours}.bias": [f"{name}.bias" for name in theirs],
    }


def architecture(config: Mapping[str, Any]) -> Architecture:
    """Read a config.json. A ValueError or KeyError says what we cannot run."""
    family = config.get("model_type")
    if family not in FAMILIES:
        raise ValueError(f"its model_type is {family!r}; supported are {', '.join(FAMILIES)}")
    supported = {
        "hidden_act": "gelu",
        "activation": "gelu",
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "add_cross_attention": False,
    }
    for key, value in supported.items():
        if config.get(key, value) != value:
            raise ValueError(f"its {key} is {config[key]!r}; only {value!r} is supported")
    if family == "distilbert":
        return Architecture(
            size=config["dim"],
            layers=config["n_layers"],
            heads=config["n_heads"],
            inner=config["hidden_dim"],
            vocabulary=config["vocab_size"],
            positions=config["max_position_embeddings"],
            hidden_dropout=config.get("dropout", 0.1),
            attention_dropout=config.get("attention_dropout", 0.1),
        )
    return Architecture(
        size=config["hidden_size"],
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        inner=config["intermediate_size"],
        vocabulary=config["vocab_size"],
        positions=config["max_position_embeddings"],
        first_position=config.get("pad_token_id", 1) + 1 if family == "roberta" else 0,
        types=config.get("type_vocab_size", 2),
        epsilon=config.get("layer_norm_eps", 1e-12),
        hidden_dropout=config.get("hidden_dropout_prob", 0.1),
        attention_dropout=config.get("attention_probs_dropout_prob", 0.1),
    )
