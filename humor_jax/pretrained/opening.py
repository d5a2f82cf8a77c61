"""Opening the pretrained part that a config names."""

from humor_jax.config.schema import EncoderConfig
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.word_vectors import WordVectors


def open_pretrained(config: EncoderConfig) -> Pretrained:
    if config.kind == "none":
        return Pretrained()
    if config.kind == "transformer":
        return HuggingFaceFolder.find(config.name, config.revision)
    return WordVectors.find(config.name)
