"""Transformers in Hugging Face's folder format, in and out."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import astuple, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import ml_dtypes  # noqa: F401  (lets NumPy read bfloat16 checkpoints)
import numpy as np
import safetensors
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.batching.tokenization import SubwordTokenizer
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, locate, read_json
from humor_jax.pretrained import hub, naming
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.tensors import save_tensors

_DESCRIPTION = ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
_DOWNLOADS = (*_DESCRIPTION, "vocab.txt", "vocab.json", "merges.txt", "model*.safetensors*")


class HuggingFaceFolder(Pretrained):
    def __init__(self, folder: PathLike, name: str = "", revision: str | None = None) -> None:
        self.folder = locate(folder)
        self.name, self.revision = name or str(self.folder), revision
        self._config = read_json(self.folder / "config.json")
        try:
            self.architecture = naming.architecture(self._config)
        except KeyError as error:
            raise HumorJaxError(f"The config.json of {self.name} has no {error}.") from None
        except ValueError as error:
            raise HumorJaxError(f"The encoder {self.name} is not supported: {error}.") from None
        self._family = self._config["model_type"]
        self._names = naming.encoder_names(self._family, self.architecture)

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> Self:
        """Open a folder or, failing that, a hub id."""
        if locate(name).is_dir():
            return cls(name)
        if name.startswith((".", "/", "~")):
            raise HumorJaxError(f"The encoder folder {name} does not exist.")
        folder = hub.snapshot(name, revision, _DOWNLOADS, _is_complete)
        return cls(folder, hub.full_name(name), folder.name)

    @cached_property
    def tokenizer(self) -> SubwordTokenizer:
        shape = self.architecture
        try:
            tokenizer = SubwordTokenizer(
                self._tokenizer_json, shape.positions - shape.first_position, shape.types > 1
            )
        except Exception as error:  # The tokenizers library raises plain Exceptions.
            raise HumorJaxError(f"The tokenizer of {self.name} is unusable: {error}") from error
        if tokenizer.size > shape.vocabulary:
            raise HumorJaxError(
                f"The tokenizer of {self.name} has {tokenizer.size} tokens, but the encoder has "
                f"{shape.vocabulary} embeddings."
            )
        return tokenizer

    @cached_property
    def _tokenizer_json(self) -> str:
        if (self.folder / "tokenizer.json").exists():
            return (self.folder / "tokenizer.json").read_text()
        if not any((self.folder / name).exists() for name in ("vocab.txt", "vocab.json")):
            raise ValueError("there is no tokenizer.json, vocab.txt or vocab.json")
        from transformers import AutoTokenizer  # Seconds to import, so only for older folders.

        converted = AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
        return converted.backend_tokenizer.to_str()

    @cached_property
    def fingerprint(self) -> str:
        """Of the encoder's values and not its files, so that an export of it has the same."""
        shape = replace(self.architecture, hidden_dropout=0, attention_dropout=0)
        digest = hashlib.sha256(repr(astuple(shape)).encode())
        for _, parts in self._read(self._names):
            for part in parts:
                digest.update(part.data)
        return digest.hexdigest()

    def weights(self) -> Params:
        wanted = {name for names in self._names.values() for name in names}
        stray = [n for n in self._index if n not in wanted and not naming.NOT_ENCODER.fullmatch(n)]
        if stray:
            raise HumorJaxError(f"{self.name} has unmapped weights: {', '.join(stray[:4])}.")
        return self._assemble(self._names)

    def masked_lm_weights(self) -> Params:
        if not self._config.get("tie_word_embeddings", True):
            raise HumorJaxError(f"{self.name} has an untied output layer, which is not supported.")
        return self._assemble(naming.masked_lm_names(self._family))

    def description_files(self) -> dict[str, bytes]:
        present = [name for name in _DESCRIPTION if (self.folder / name).exists()]
        files = {name: (self.folder / name).read_bytes() for name in present}
        dropped = ("_name_or_path", "auto_map", "dtype", "torch_dtype")
        config = {key: value for key, value in self._config.items() if key not in dropped}
        return files | {
            "config.json": json.dumps(config, indent=2).encode(),
            "tokenizer.json": self._tokenizer_json.encode(),
        }

    def save_weights(self, folder: Path, params: Params) -> Params:
        names = self._names
        if "mlm.bias" in params:
            prefixed = {k: [f"{self._family}.{name}" for name in v] for k, v in names.items()}
            names = prefixed | naming.masked_lm_names(self._family)
        tensors: Params = {}
        for ours, theirs in names.items():
            array = np.asarray(params[ours])
            parts = np.split(array.T if ours.endswith("kernel") else array, len(theirs))
            tensors.update(zip(theirs, parts, strict=True))
        save_tensors(folder / "model.safetensors", tensors, {"format": "pt"})
        return {name: array for name, array in params.items() if name not in names}

    def _assemble(self, names: Mapping[str, list[str]]) -> Params:
        params = {}
        for ours, parts in self._read(names):
            joined = np.concatenate(parts) if len(parts) > 1 else parts[0]
            params[ours] = np.ascontiguousarray(joined.T if ours.endswith("kernel") else joined)
        return params

    def _read(self, names: Mapping[str, list[str]]) -> Iterator[tuple[str, list[NDArray]]]:
        missing = [name for theirs in names.values() for name in theirs if name not in self._index]
        if missing:
            raise HumorJaxError(f"{self.name} has no weights for {', '.join(missing[:4])}.")
        for ours, theirs in names.items():
            yield ours, [_tensor(*self._index[name]) for name in theirs]

    @cached_property
    def _index(self) -> dict[str, tuple[Path, str]]:
        """Each tensor's file and its name there."""
        files = _weight_files(Path(self.folder))
        if not files:
            raise HumorJaxError(
                f"{self.name} has no model.safetensors. Pickled weights are never loaded."
            )
        index = {}
        for path in files:
            try:
                with safetensors.safe_open(path, "np") as file:
                    names = file.keys()
            except (OSError, safetensors.SafetensorError) as error:
                raise HumorJaxError(f"{path} is missing or damaged: {error}") from error
            index.update({naming.canonical(name): (path, name) for name in names})
        return index


def _tensor(path: Path, name: str) -> NDArray:
    with safetensors.safe_open(path, "np") as file:
        return file.get_tensor(name).astype(np.float32, copy=False)


def _weight_files(folder: Path) -> list[Path]:
    if (folder / "model.safetensors").exists():
        return [folder / "model.safetensors"]
    index = folder / "model.safetensors.index.json"
    shards = set(read_json(index)["weight_map"].values()) if index.exists() else set()
    return [folder / Path(name).name for name in sorted(shards)]


def _is_complete(folder: Path) -> bool:
    files = _weight_files(folder)
    has_tokenizer = any(folder.glob("tokenizer.json")) or any(folder.glob("vocab.*"))
    return (
        bool(files) and has_tokenizer and all(p.exists() for p in [folder / "config.json", *files])
    )
