"""RoBERTa and XLM-RoBERTa, which are BERT with position ids that start after the padding id."""

from dataclasses import replace

from humor_jax.models.families import bert
from humor_jax.models.families.bert import Bert
from humor_jax.models.families.family import Family, Index


class RobertaConfig(bert.BertConfig):
    pad_token_id: Index | None = None

    def architecture(self) -> Bert:
        padding = 1 if self.pad_token_id is None else self.pad_token_id
        return replace(super().architecture(), first_position=padding + 1)


FAMILY = Family(
    name="roberta",
    prefix="roberta",
    config=RobertaConfig,
    table={
        **bert.ENCODER,
        "mlm.transform": ["lm_head.dense"],
        "mlm.norm": ["lm_head.layer_norm"],
        "mlm.bias": ["lm_head.bias"],
    },
    tied={
        "embeddings.word_embeddings.weight": "lm_head.decoder.weight",
        "lm_head.bias": "lm_head.decoder.bias",
    },
    shapes=bert.shapes,
)
XLM = replace(FAMILY, name="xlm-roberta")
