"""Opening the checkpoint, tokenizer or word vectors that `encoder.name` refers to."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from humor_jax.batching.tokenization import Tokenizer
from humor_jax.config.registry import ENCODERS
from humor_jax.config.schema import Config, EncoderConfig
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike
from humor_jax.models.encoders.transformer import Transformer
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.word_vectors import WordVectors

# How many opened encoders `reusing_encoders` keeps. Only the latest one keeps its weights.
_MOST_REUSED = 4
# The encoders opened inside `reusing_encoders`, with the latest last. It is None outside.
_reused: dict[tuple, Pretrained] | None = None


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
    """Open the encoder's pretrained source. Inside `reusing_encoders`, an open one is reused."""
    starts_from, name = ENCODERS[config.kind].starts_from, config.name
    if (reused := _reused) is None or starts_from == "nothing":
        return _open(config)
    source = starts_from, name, kept_layers(config), _stamps(Path(os.path.expanduser(name)))
    wanted = config.revision or "main"
    # A run refers to its encoder by commit, so an encoder that was opened by branch also matches
    # the commit that the branch was at.
    same = (k for k, p in reused.items() if k[0] == source and wanted in (k[1], p.revision))
    key = next(same, (source, wanted))
    pretrained = reused.pop(key, None) or _open(config)
    for other in reused.values():
        other.keep_weights(False)
    pretrained.keep_weights(True)
    reused[key] = pretrained
    if len(reused) > _MOST_REUSED:
        del reused[next(iter(reused))]
    return pretrained


@contextmanager
def reusing_encoders() -> Iterator[None]:
    """Open each encoder only once inside this block, unless its files change.

    This is for a process that trains many models. The hub is not asked again, and the latest
    encoder's weights stay in memory, read-only.
    """
    global _reused
    outer, _reused = _reused, {}
    try:
        yield
    finally:
        for pretrained in (_reused or {}).values():
            pretrained.keep_weights(False)
        _reused = outer


def require_fit(config: Config, pretrained: Pretrained) -> None:
    """Refuse a recipe that needs something which this pretrained encoder lacks."""
    for reason in _misfits(config, pretrained):
        raise HumorJaxError(f"{pretrained.name} does not suit this recipe: {reason}.")


def kept_layers(config: EncoderConfig) -> int | None:
    """The value of `encoder.layers`, or None if this kind of encoder has no such key."""
    return config.layers if isinstance(config, Transformer.Config) else None


def _misfits(config: Config, pretrained: Pretrained) -> Iterator[str]:
    for part in config.encoder_type, config.head_type:
        yield from part.misfits(config, pretrained.architecture)
    layers = pretrained.architecture.layers
    if (kept := kept_layers(config.encoder)) and kept > layers:
        yield f"it has {layers} layers, and encoder.layers is {kept}"
    elif kept and kept < layers:  # Any other source was cut when it was opened.
        yield f"encoder.layers is {kept}, and a model of train.init_from keeps all its {layers}"
    if isinstance(pretrained, HuggingFaceFolder | TokenizerOnly):
        if "context" in config.views.names and not pretrained.tokenizer.has_mask:
            yield "it has no mask token for views.feature=context. Use edit or original"
        if config.views.joint and not pretrained.tokenizer.joins_pairs:
            yield "views.joint does not support the way that its tokenizer joins a pair of texts"


def _open(config: EncoderConfig) -> Pretrained:
    name, revision = config.name, config.revision
    match ENCODERS[config.kind].starts_from:
        case "checkpoint":
            return HuggingFaceFolder.find(name, revision, kept_layers(config))
        case "tokenizer":
            return TokenizerOnly(HuggingFaceFolder.find(name, revision))
        case "vectors":
            return WordVectors.find(name)
    return Pretrained()


def _stamps(path: Path) -> frozenset[tuple]:
    """Return a value that changes when a local file or folder does. It is empty for a hub id."""
    paths = path.iterdir() if path.is_dir() else [path]
    stats = [(each.name, each.stat()) for each in paths if each.is_file()]
    return frozenset((name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats)
