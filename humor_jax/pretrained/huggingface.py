"""Transformers in Hugging Face's folder format, in and out."""

import hashlib
import json
import logging
import os
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from humor_jax.batching.batch import Params
from humor_jax.batching.tokenization import SubwordTokenizer
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, local_path, locate, read_json
from humor_jax.models.families.base import TransformerArchitecture
from humor_jax.models.families.family import Shapes, masked_lm_shapes
from humor_jax.models.families.known import family_of
from humor_jax.pretrained import description, hub
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.checkpoint import INDEX, WeightFiles, weight_files
from humor_jax.pretrained.memo import Memo
from humor_jax.pretrained.tensors import save_tensors

_SMALL_FILES = (*description.FILES, description.MANIFEST, INDEX)
# Seconds within which a second write may leave a file's times as they were.
CLOCK_TICK = 2.0

log = logging.getLogger(__name__)


class HuggingFaceFolder(Pretrained):
    def __init__(
        self,
        folder: PathLike,
        name: str = "",
        revision: str | None = None,
        described_in: PathLike | None = None,
    ) -> None:
        self.folder = locate(folder)
        self.name, self.revision = name or str(self.folder), revision
        self._described_in = locate(described_in or folder)
        self._stored = description.is_stored(self._described_in)
        self._family = family_of(read_json(self._described_in / "config.json"), self.name)

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> Self:
        """Open a folder or, failing that, a hub id."""
        if locate(name).is_dir():
            return cls(name)
        if name.startswith((".", "/", "~")):
            raise HumorJaxError(f"The encoder folder {name} does not exist.")

        def large_files(folder: Path, listed: list[str]) -> list[str]:
            return _usable_weight_files(folder, listed, name)

        def complete(folder: Path) -> bool:
            return bool(large_files(folder, os.listdir(folder)))

        folder = hub.snapshot(name, revision, _SMALL_FILES, complete, large_files)
        return cls(folder, hub.full_name(name), folder.name)

    def as_described_in(self, folder: PathLike) -> Self:
        if not all((locate(folder) / name).exists() for name in ("config.json", "tokenizer.json")):
            return self
        return type(self)(self.folder, self.name, self.revision, folder)

    def prepare(self) -> None:
        self._weight_files()  # This refusal need not wait for transformers to be imported.
        self.tokenizer, self.fingerprint  # noqa: B018

    @cached_property
    def architecture(self) -> TransformerArchitecture:  # type: ignore[override]
        return self._family.architecture(self._description.config, self.name)

    @cached_property
    def tokenizer(self) -> SubwordTokenizer:
        shape, definition = self.architecture, self._description.tokenizer
        try:
            tokenizer = SubwordTokenizer(
                definition, shape.positions - shape.first_position, shape.types > 1, shape.causal
            )
        except Exception as error:  # The tokenizers library raises plain Exceptions.
            raise HumorJaxError(f"The tokenizer of {self.name} is unusable: {error}") from error
        if tokenizer.size > shape.vocabulary:
            raise HumorJaxError(
                f"The tokenizer of {self.name} has {tokenizer.size} tokens, but the encoder has "
                f"{shape.vocabulary} embeddings."
            )
        if not self._stored and tokenizer.lower_cases_a_cased_vocabulary():
            log.warning(
                "The vocabulary of %s is cased, but its text will be lower-cased, as transformers "
                'would. For a cased model, put "do_lower_case": false in its '
                "tokenizer_config.json.",
                self.name,
            )
        return tokenizer

    @cached_property
    def fingerprint(self) -> str:
        """Of the encoder's values and not its files, so that an export of it has the same."""
        shape, files = self.architecture, [path.stat() for path in self._weight_files()]
        # Stored runs and the feature cache hold digests that begin with exactly this text.
        sizes = (
            f"({shape.size}, {shape.layers}, {shape.heads}, {shape.inner}, {shape.vocabulary}, "
            f"{shape.positions}, {shape.first_position}, {shape.types}, {shape.epsilon}, 0, 0)"
            f"{shape.variant}"
        ).encode()
        # Any write moves a file's ctime, which no program can set back.
        stamps = [(f.st_ino, f.st_size, f.st_mtime_ns, f.st_ctime_ns) for f in files]
        memo = Memo("fingerprints", [sizes, json.dumps([str(self.folder), stamps]).encode()])
        if known := memo.read():
            return known
        settled = all(time.time() - file.st_ctime > CLOCK_TICK for file in files)
        digest = hashlib.sha256(sizes)
        for parts in self._parts(self._shapes).values():
            for part in parts:
                digest.update(part.astype("<f4", copy=False).data)
        if settled:
            memo.write(digest.hexdigest())
        return digest.hexdigest()

    def weights(self, dtypes: Mapping[str, DTypeLike] | None = None) -> Params:
        shapes = {name: s for name, s in self._shapes.items() if dtypes is None or name in dtypes}
        return self._read(shapes, dtypes)

    def masked_lm_weights(self) -> Params:
        if self.architecture.causal:
            raise HumorJaxError(f"{self.name} is a causal model, and cannot guess a masked word.")
        if not self.architecture.tied:
            raise HumorJaxError(f"{self.name} has an untied output layer, which is not supported.")
        return self._read(masked_lm_shapes(self.architecture))

    def description_files(self) -> dict[str, bytes]:
        settings = [self._described_in / name for name in description.TOKENIZER_SETTINGS]
        # Or transformers would compute in whatever precision the weights are stored in.
        config = self._description.config | {"dtype": "float32"}
        return {path.name: path.read_bytes() for path in settings if path.exists()} | {
            "config.json": json.dumps(config, indent=2).encode(),
            "tokenizer.json": self._description.tokenizer.encode(),
        }

    def save_weights(self, folder: Path, params: Params) -> Params:
        family, tensors = self._family, Params()
        head = masked_lm_shapes(self.architecture) if "mlm.bias" in params else {}
        shapes = self._shapes | head
        # What was not trained is copied from file to file, in the precision that it has there.
        untrained = {name: shape for name, shape in shapes.items() if name not in params}
        parts = self._parts(untrained) if untrained else {}
        for ours, shape in shapes.items():
            prefix = f"{family.prefix}." if head and ours not in head else ""
            names = [prefix + name for name in family.tensors(ours, shape)]
            if ours in params:
                array = np.asarray(params[ours])
                parts[ours] = np.split(array.T if family.transposes(ours) else array, len(names))
            tensors.update(zip(names, parts[ours], strict=True))
        save_tensors(folder / "model.safetensors", tensors, {"format": "pt"})
        return {name: array for name, array in params.items() if name not in shapes}

    @cached_property
    def _description(self) -> description.Description:
        if self._stored:
            return description.read_stored(self._described_in)
        return description.read_pretrained(self._described_in, self.name)

    @property
    def _shapes(self) -> Shapes:
        return self._family.shapes(self.architecture)

    def _weight_files(self) -> list[Path]:
        folder = local_path(self.folder)
        present = [path.name for path in folder.iterdir() if path.exists()]
        return [folder / name for name in weight_files(folder, present, self.name)]

    def _read(self, shapes: Shapes, dtypes: Mapping[str, DTypeLike] | None = None) -> Params:
        parts = self._parts(shapes)

        def join(name: str) -> NDArray:
            dtype = dtypes[name] if dtypes else np.float32
            return _joined(parts[name], self._family.transposes(name), dtype)

        with ThreadPoolExecutor(8) as pool:  # NumPy copies without the GIL.
            return dict(zip(parts, pool.map(join, parts), strict=True))

    def _parts(self, shapes: Shapes) -> dict[str, list[NDArray]]:
        """For each of these parameters, views of the tensors that make it."""
        tied = self._family.tied if self.architecture.tied else {}
        checkpoint = WeightFiles(self._weight_files(), tied, self.name)
        encoder = self._tensors(self._shapes)
        checkpoint.require(encoder | self._tensors(shapes))
        checkpoint.refuse_others(encoder)
        return {
            ours: [checkpoint[name] for name in self._family.tensors(ours, shape)]
            for ours, shape in shapes.items()
        }

    def _tensors(self, shapes: Shapes) -> Shapes:
        return {n: s for item in shapes.items() for n, s in self._family.tensors(*item).items()}


def _usable_weight_files(folder: Path, listed: list[str], origin: str) -> list[str]:
    """Refuse what the small files in `folder` and the names of the others show we cannot run."""
    if "config.json" not in listed:
        raise HumorJaxError(f"{origin} has no config.json, so it is not a transformers model.")
    family_of(read_json(folder / "config.json"), origin)
    description.require_vocabulary(locate(folder), origin)
    return weight_files(folder, listed, origin)


def _joined(parts: list[NDArray], transposed: bool, dtype: DTypeLike) -> NDArray:
    """A copy, which later changes to the file cannot reach."""
    if not transposed:
        return np.concatenate(parts, dtype=dtype, casting="unsafe")
    # NumPy transposes a few rows at a time faster than a matrix that overflows the cache.
    strips = [part[row : row + 8].T for part in parts for row in range(0, len(part), 8)]
    kernel = np.empty((parts[0].shape[1], sum(map(len, parts))), dtype)
    return np.concatenate(strips, axis=1, out=kernel, casting="unsafe")
