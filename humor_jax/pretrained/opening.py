"""Opening what a config's encoder starts from."""

import hashlib
from typing import Self

from humor_jax.batching.tokenization import Tokenizer
from humor_jax.config.registry import ENCODERS
from humor_jax.config.schema import Config, EncoderConfig
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.word_vectors import WordVectors


class TokenizerOnly(Pretrained):
    """A checkpoint's tokenizer and sizes, for an encoder that has weights of its own."""

    def __init__(self, checkpoint: HuggingFaceFolder) -> None:
        self._checkpoint, self.architecture = checkpoint, checkpoint.architecture
        self.name, self.revision = checkpoint.name, checkpoint.revision

    @property
    def tokenizer(self) -> Tokenizer:
        return self._checkpoint.tokenizer

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.description_files()["tokenizer.json"]).hexdigest()

    def as_described_in(self, folder: PathLike) -> Self:
        return type(self)(self._checkpoint.as_described_in(folder))

    def description_files(self) -> dict[str, bytes]:
        return self._checkpoint.description_files()


def open_pretrained(config: EncoderConfig) -> Pretrained:
    match ENCODERS[config.kind].starts_from:
        case "checkpoint":
            return HuggingFaceFolder.find(config.name, config.revision)
        case "tokenizer":
            return TokenizerOnly(HuggingFaceFolder.find(config.name, config.revision))
        case "vectors":
            return WordVectors.find(config.name)
    return Pretrained()


def require_fit(config: Config, pretrained: Pretrained) -> None:
    for part in config.encoder_type, config.head_type:
        for reason in part.misfits(config, pretrained.architecture):
            raise HumorJaxError(f"{pretrained.name} does not suit this recipe: {reason}.")
