"""Transformers in Hugging Face's folder format, in and out."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from humor_jax.batching.batch import Params
from humor_jax.batching.tokenization import SpecialTokens, SubwordTokenizer
from humor_jax.data.seen import SEEN_FILE
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, is_settled, local_path, locate, read_json
from humor_jax.models.families.base import TransformerArchitecture
from humor_jax.models.families.family import Shapes, masked_lm_shapes, unsupported
from humor_jax.models.families.known import family_of
from humor_jax.pretrained import description, hub
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.checkpoint import INDEX, WHOLE, WeightFiles, weight_files
from humor_jax.pretrained.memo import Memo
from humor_jax.pretrained.tensors import save_tensors

_ADAPTER = "adapter_config.json"
_SMALL_FILES = (*description.FILES, description.MANIFEST, SEEN_FILE, INDEX, _ADAPTER)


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
        self._saved_config = read_json(self._described_in / "config.json")
        self._family = family_of(self._saved_config, self.name)
        self._fingerprints: dict[TransformerArchitecture, str] = {}
        self._converted: Params | None = None  # The arrays last read, while they are being kept.

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> Self:
        """Open a folder or, failing that, a hub id."""
        if locate(name).is_dir():
            return cls(name)
        if name.startswith((".", "/", "~")):
            raise HumorJaxError(f"The encoder folder {name} does not exist.")

        def large_files(folder: Path, listed: list[str]) -> list[str]:
            """Refuse what the small files, and the names of the others, show we cannot run."""
            if "config.json" not in listed:
                raise HumorJaxError(
                    f"{name} has no config.json, so it is not a transformers model."
                )
            family_of(config := read_json(folder / "config.json"), name)
            description.require_vocabulary(listed, name)
            # A run names its encoder by a commit, and reads it by the run's own description.
            if not (re.fullmatch("[0-9a-f]{40}", revision or "") or description.MANIFEST in listed):
                _refuse_adapter(folder, name)
                _refuse_shared_keys(config, name)
            return weight_files(folder, listed, name)

        folder = hub.download(name, revision, _SMALL_FILES, large_files)
        return cls(folder, hub.full_name(name), folder.name)

    def as_described_in(self, folder: PathLike) -> Self:
        if not all((locate(folder) / name).exists() for name in ("config.json", "tokenizer.json")):
            return self
        other = type(self)(self.folder, self.name, self.revision, folder)
        opened = "_description" in vars(self)  # Then its tokenizer and weights may be at hand.
        return self if opened and self.description_files() == other.description_files() else other

    def prepare(self) -> None:
        self._weight_files()  # This refusal need not wait for transformers to be imported.
        with ThreadPoolExecutor(1) as pool:
            # transformers seldom changes the saved sizes, so the weights are hashed while it
            # reads them. If that fails, the second call says why.
            architecture = self._family.architecture
            pool.submit(lambda: self._fingerprint(architecture(self._saved_config, self.name)))
            self.tokenizer  # noqa: B018
        self._fingerprint(self.architecture)

    def keep_weights(self, keep: bool) -> None:
        self._converted = (self._converted or {}) if keep else None

    @cached_property
    def architecture(self) -> TransformerArchitecture:  # type: ignore[override]
        return self._family.architecture(self._description.config, self.name)

    @cached_property
    def tokenizer(self) -> SubwordTokenizer:
        shape, (_, definition, special, *_) = self.architecture, self._description
        try:
            return SubwordTokenizer(
                definition,
                SpecialTokens(**special) if special else None,
                embeddings=shape.vocabulary,
                max_length=shape.positions - shape.first_position,
                has_types=shape.types > 1,
                causal=shape.causal,
            )
        except Exception as error:  # The tokenizers library raises plain Exceptions.
            raise HumorJaxError(f"The tokenizer of {self.name} is unusable: {error}") from error

    @property
    def fingerprint(self) -> str:
        """Of the encoder's values and not its files, so that an export of it has the same."""
        return self._fingerprint(self.architecture)

    def weights(self, dtypes: Mapping[str, DTypeLike] | None = None) -> Params:
        shapes = {name: s for name, s in self._shapes.items() if dtypes is None or name in dtypes}
        dtypes = dtypes or dict.fromkeys(shapes, np.float32)
        if (held := self._converted) is None:
            return self._read(shapes, dtypes)
        found = {n: x for n in shapes if (x := held.get(n)) is not None and x.dtype == dtypes[n]}
        if unread := {name: shape for name, shape in shapes.items() if name not in found}:
            found |= self._read(unread, dtypes)
        for array in found.values():
            array.flags.writeable = False
        held.update(found)
        return {name: found[name] for name in shapes}

    def masked_lm_weights(self) -> Params:
        if self.architecture.causal:
            raise HumorJaxError(f"{self.name} is a causal model, and cannot guess a masked word.")
        if not self.architecture.tied:
            raise HumorJaxError(f"{self.name} has an untied output layer, which is not supported.")
        if not self.tokenizer.has_mask:
            raise HumorJaxError(f"The tokenizer of {self.name} has no mask token.")
        self._family.check_masked_lm(self._description.config, self.name)
        shapes = masked_lm_shapes(self.architecture)
        return self._read(shapes, dict.fromkeys(shapes, np.float32))

    def description_files(self) -> dict[str, bytes]:
        return self._description.files(self._described_in)

    def save_weights(self, folder: Path, params: Params) -> Params:
        family, tensors = self._family, Params()
        head = masked_lm_shapes(self.architecture) if "mlm.bias" in params else {}
        shapes = self._shapes | head
        # What was not trained is copied from file to file, in the precision that it has there.
        untrained = {name: shape for name, shape in shapes.items() if name not in params}
        parts = self._parts(untrained, self.architecture) if untrained else {}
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
        if self._described_in == self.folder:
            _refuse_adapter(self.folder, self.name)
        if self._stored:
            return description.read_stored(self._described_in)
        _refuse_shared_keys(self._saved_config, self.name)
        read = description.read_pretrained(self._described_in, self._family.causal, self.name)
        self._family.check_known(read.changed_keys, self.name)
        # Whatever the config says, transformers does not tie two tensors that were saved unequal.
        with suppress(HumorJaxError):  # Not every encoder needs the weights.
            tied = self._family.tied if read.config.get("tie_word_embeddings", True) else {}
            if WeightFiles(self._weight_files(), tied, self.name).unties():
                return read._replace(config=read.config | {"tie_word_embeddings": False})
        return read

    @property
    def _shapes(self) -> Shapes:
        return self._family.shapes(self.architecture)

    def _weight_files(self) -> list[Path]:
        folder = local_path(self.folder)
        present = [path.name for path in folder.iterdir() if path.exists()]
        return [folder / name for name in weight_files(folder, present, self.name)]

    def _fingerprint(self, shape: TransformerArchitecture) -> str:
        if shape in self._fingerprints:
            return self._fingerprints[shape]
        files = [path.stat() for path in self._weight_files()]
        # Stored runs and the feature cache hold digests that begin with exactly this text.
        sizes = (
            f"({shape.size}, {shape.layers}, {shape.heads}, {shape.inner}, {shape.vocabulary}, "
            f"{shape.positions}, {shape.first_position}, {shape.types}, {shape.epsilon}, 0, 0)"
            f"{shape.variant}"
        ).encode()
        # Any write moves a file's ctime, which no program can set back.
        stamps = [(f.st_ino, f.st_size, f.st_mtime_ns, f.st_ctime_ns) for f in files]
        memo = Memo("fingerprints", [sizes, json.dumps([str(self.folder), stamps]).encode()])
        if not (fingerprint := memo.read()):
            settled = all(map(is_settled, files))
            digest = hashlib.sha256(sizes)
            for parts in self._parts(self._family.shapes(shape), shape).values():
                for part in parts:
                    digest.update(part.astype("<f4", copy=False).data)
            fingerprint = digest.hexdigest()
            if settled:
                memo.write(fingerprint)
        return self._fingerprints.setdefault(shape, fingerprint)

    def _read(self, shapes: Shapes, dtypes: Mapping[str, DTypeLike]) -> Params:
        parts = self._parts(shapes, self.architecture)

        def join(name: str) -> NDArray:
            return _joined(parts[name], self._family.transposes(name), dtypes[name])

        with ThreadPoolExecutor(8) as pool:  # NumPy copies without the GIL.
            return dict(zip(parts, pool.map(join, parts), strict=True))

    def _parts(self, shapes: Shapes, whole: TransformerArchitecture) -> dict[str, list[NDArray]]:
        """For each of these parameters, views of the tensors that make it."""
        tied = self._family.tied if whole.tied else {}
        checkpoint = WeightFiles(self._weight_files(), tied, self.name)
        encoder = self._tensors(self._family.shapes(whole))
        checkpoint.require(encoder | self._tensors(shapes))
        checkpoint.refuse_others(encoder, whole.layers)
        return {
            ours: [checkpoint[name] for name in self._family.tensors(ours, shape)]
            for ours, shape in shapes.items()
        }

    def _tensors(self, shapes: Shapes) -> Shapes:
        return {n: s for item in shapes.items() for n, s in self._family.tensors(*item).items()}


def _refuse_adapter(folder: PathLike, origin: str) -> None:
    if (locate(folder) / _ADAPTER).exists():
        raise HumorJaxError(
            f"{origin} has an adapter ({_ADAPTER}), which is not applied. Merge it into the "
            "weights with PEFT's merge_and_unload and save that model, or remove it."
        )


def _refuse_shared_keys(config: dict[str, Any], origin: str) -> None:
    """transformers obeys these keys for every family, though no config class declares them."""
    settings: dict[str, list[Any]] = {
        "is_causal": [True] if family_of(config, origin).causal else [False, None],
        "quantization_config": [None],
        "per_layer_config": [None, {}],
        "transformers_weights": [None, WHOLE],
        "configuration_files": [[]],
    }
    for key, accepted in settings.items():
        if key in config and config[key] not in accepted:
            raise unsupported(origin, key, config[key])


def _joined(parts: list[NDArray], transposed: bool, dtype: DTypeLike) -> NDArray:
    """A copy, which later changes to the file cannot reach."""
    length, rest = sum(map(len, parts)), parts[0].shape[1:]
    if not transposed:
        return np.concatenate(parts, out=_aligned((length, *rest), dtype), casting="unsafe")
    # NumPy transposes a few rows at a time faster than a matrix that overflows the cache.
    strips = [part[row : row + 8].T for part in parts for row in range(0, len(part), 8)]
    return np.concatenate(strips, axis=1, out=_aligned((*rest, length), dtype), casting="unsafe")


def _aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """An empty array on a 64-byte boundary, which JAX uses on a CPU without copying it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
