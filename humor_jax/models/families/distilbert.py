"""DistilBERT, which has BERT's layers under other names, no token types and one dropout fewer."""

from humor_jax.models.families import bert
from humor_jax.models.families.bert import Bert
from humor_jax.models.families.family import ExactGelu, Family, FamilyConfig, LayerCount, Rate, Size


class DistilBertConfig(FamilyConfig):
    max_position_embeddings: Size
    dim: Size
    n_layers: LayerCount
    n_heads: Size
    hidden_dim: Size
    activation: ExactGelu = "gelu"
    dropout: Rate = 0.1
    attention_dropout: Rate = 0.1

    def architecture(self) -> Bert:
        return Bert(
            size=self.dim,
            layers=self.n_layers,
            heads=self.n_heads,
            inner=self.hidden_dim,
            vocabulary=self.vocab_size,
            positions=self.max_position_embeddings,
            epsilon=1e-12,
            hidden_dropout=self.dropout,
            attention_dropout=self.attention_dropout,
            drops_attention_output=False,
        )


FAMILY = Family(
    name="distilbert",
    prefix="distilbert",
    layers_key="n_layers",
    config=DistilBertConfig,
    table={
        "encoder.embeddings.words": ["embeddings.word_embeddings.weight"],
        "encoder.embeddings.positions": ["embeddings.position_embeddings.weight"],
        "encoder.embeddings.norm": ["embeddings.LayerNorm"],
        "encoder.layers.{}.qkv": [
            "transformer.layer.{}.attention.q_lin",
            "transformer.layer.{}.attention.k_lin",
            "transformer.layer.{}.attention.v_lin",
        ],
        "encoder.layers.{}.output": ["transformer.layer.{}.attention.out_lin"],
        "encoder.layers.{}.attention_norm": ["transformer.layer.{}.sa_layer_norm"],
        "encoder.layers.{}.expand": ["transformer.layer.{}.ffn.lin1"],
        "encoder.layers.{}.contract": ["transformer.layer.{}.ffn.lin2"],
        "encoder.layers.{}.final_norm": ["transformer.layer.{}.output_layer_norm"],
        "mlm.transform": ["vocab_transform"],
        "mlm.norm": ["vocab_layer_norm"],
        "mlm.bias": ["vocab_projector.bias"],
    },
    tied={"embeddings.word_embeddings.weight": "vocab_projector.weight"},
    shapes=bert.shapes,
)
