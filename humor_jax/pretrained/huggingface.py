"""Reading and writing transformers in Hugging Face's folder format."""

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
    """A transformer's checkpoint in a local folder, which may be the hub's cached copy.

    The config and the tokenizer are read from `described_in` if it is given, and otherwise from the
    same folder as the weights. With `layers`, the config is cut to that many of the lowest layers,
    and the weights above them are ignored. Nothing large is read until it is needed.
    """

    def __init__(
        self,
        folder: PathLike,
        name: str = "",
        revision: str | None = None,
        described_in: PathLike | None = None,
        layers: int | None = None,
    ) -> None:
        self.folder, self._layers = locate(folder), layers
        self.name, self.revision = name or str(self.folder), revision
        self._described_in = locate(described_in or folder)
        self._stored = description.is_stored(self._described_in)
        self._saved_config = read_json(self._described_in / "config.json")
        self._family = family_of(self._saved_config, self.name)
        self._fingerprints: dict[TransformerArchitecture, str] = {}
        # The weights that have been read so far, or None unless `keep_weights` is on.
        self._converted: Params | None = None

    @classmethod
    def find(cls, name: str, revision: str | None = None, layers: int | None = None) -> Self:
        """Open `name` as a local folder if there is one, and otherwise as a hub id."""
        if locate(name).is_dir():
            return cls(name, layers=layers)
        if name.startswith((".", "/", "~")):
            raise HumorJaxError(f"The encoder folder {name} does not exist.")

        def large_files(folder: Path, listed: list[str]) -> list[str]:
            """Name the weight files, after refusing an unsupported model from its small files."""
            if "config.json" not in listed:
                raise HumorJaxError(
                    f"{name} has no config.json, so it is not a transformers model."
                )
            family_of(config := read_json(folder / "config.json"), name)
            description.require_vocabulary(listed, name)
            # A stored run names its encoder by commit, and reads the weights with its own saved
            # config. The checks below are skipped for it, and for our own exports, so that a
            # stricter check can never stop a stored model from opening.
            if not (re.fullmatch("[0-9a-f]{40}", revision or "") or description.MANIFEST in listed):
                _refuse_adapter(folder, name)
                _refuse_shared_keys(config, name)
            return weight_files(folder, listed, name)

        folder = hub.download(name, revision, _SMALL_FILES, large_files)
        return cls(folder, hub.full_name(name), folder.name, layers=layers)

    def as_described_in(self, folder: PathLike) -> Self:
        if not all((locate(folder) / name).exists() for name in ("config.json", "tokenizer.json")):
            return self
        other = type(self)(self.folder, self.name, self.revision, folder)
        # Prefer this object if it is already open, since it may hold its tokenizer and weights.
        opened = "_description" in vars(self)
        return self if opened and self.description_files() == other.description_files() else other

    def prepare(self) -> None:
        self._weight_files()  # Refuse missing weights before the slow import of transformers.
        with ThreadPoolExecutor(1) as pool:
            # Hash the weights in a thread while transformers reads the config. The thread takes the
            # sizes from config.json as saved, which transformers seldom changes. If it does, or if
            # the thread fails, the last line hashes the weights again and raises any error.
            pool.submit(lambda: self._fingerprint(self._saved_architecture()))
            self.tokenizer  # noqa: B018
        self._fingerprint(self.architecture)

    def keep_weights(self, keep: bool) -> None:
        self._converted = (self._converted or {}) if keep else None

    @cached_property
    def architecture(self) -> TransformerArchitecture:  # type: ignore[override]
        return self._family.architecture(self._description.config, self.name)

    @cached_property
    def tokenizer(self) -> SubwordTokenizer:
        architecture, special = self.architecture, self._description.special_tokens
        try:
            return SubwordTokenizer(
                self._description.tokenizer,
                SpecialTokens(**special) if special else None,
                embeddings=architecture.vocabulary,
                max_length=architecture.positions - architecture.first_position,
                has_types=architecture.types > 1,
                causal=architecture.causal,
            )
        except Exception as error:  # The tokenizers library raises plain Exceptions.
            raise HumorJaxError(f"The tokenizer of {self.name} is unusable: {error}") from error

    @property
    def fingerprint(self) -> str:
        """A SHA-256 of the encoder's sizes and float32 values, however its files hold them.

        An export of an unchanged encoder therefore has the same fingerprint as its source.
        """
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
        """Read the weights of the masked-language-model head, or say why it cannot be used."""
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
        # Weights that are missing from `params` are copied from the source, in their own precision.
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

    def _saved_architecture(self) -> TransformerArchitecture:
        config = self._family.with_lowest_layers(self._saved_config, self._layers)
        return self._family.architecture(config, self.name)

    @cached_property
    def _description(self) -> description.Description:
        whole = self._read_description()
        return whole._replace(config=self._family.with_lowest_layers(whole.config, self._layers))

    def _read_description(self) -> description.Description:
        if self._described_in == self.folder:
            _refuse_adapter(self.folder, self.name)
        if self._stored:
            return description.read_stored(self._described_in)
        _refuse_shared_keys(self._saved_config, self.name)
        read = description.read_pretrained(self._described_in, self._family.causal, self.name)
        self._family.check_known(read.changed_keys, self.name)
        # transformers does not tie two tensors that were saved with different values, whatever the
        # config says.
        with suppress(HumorJaxError):  # The weights may be absent, if only the tokenizer is wanted.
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

    def _fingerprint(self, architecture: TransformerArchitecture) -> str:
        if architecture in self._fingerprints:
            return self._fingerprints[architecture]
        files = [path.stat() for path in self._weight_files()]
        sizes = _sizes_as_text(architecture).encode()
        # The digest is cached by the files' metadata. A program can set a file's mtime back, but on
        # POSIX systems every write also changes its ctime, which cannot be set.
        stamps = [(f.st_ino, f.st_size, f.st_mtime_ns, f.st_ctime_ns) for f in files]
        memo = Memo("fingerprints", [sizes, json.dumps([str(self.folder), stamps]).encode()])
        if not (fingerprint := memo.read()):
            settled = all(map(is_settled, files))
            digest = hashlib.sha256(sizes)
            for parts in self._parts(self._family.shapes(architecture), architecture).values():
                for part in parts:
                    digest.update(part.astype("<f4", copy=False).data)
            fingerprint = digest.hexdigest()
            if settled:
                memo.write(fingerprint)
        return self._fingerprints.setdefault(architecture, fingerprint)

    def _read(self, shapes: Shapes, dtypes: Mapping[str, DTypeLike]) -> Params:
        parts = self._parts(shapes, self.architecture)

        def join(name: str) -> NDArray:
            return _joined(parts[name], self._family.transposes(name), dtypes[name])

        with ThreadPoolExecutor(8) as pool:  # NumPy copies without the GIL.
            return dict(zip(parts, pool.map(join, parts), strict=True))

    def _parts(
        self, shapes: Shapes, architecture: TransformerArchitecture
    ) -> dict[str, list[NDArray]]:
        """For each parameter in `shapes`, return views of the checkpoint's tensors that make it.

        The whole encoder is checked against `architecture`, even if only a part of it is wanted.
        """
        tied = self._family.tied if architecture.tied else {}
        checkpoint = WeightFiles(self._weight_files(), tied, self.name)
        encoder = self._tensors(self._family.shapes(architecture))
        checkpoint.require(encoder | self._tensors(shapes))
        checkpoint.refuse_others(encoder, architecture.layers)
        return {
            ours: [checkpoint[name] for name in self._family.tensors(ours, shape)]
            for ours, shape in shapes.items()
        }

    def _tensors(self, shapes: Shapes) -> Shapes:
        return {n: s for item in shapes.items() for n, s in self._family.tensors(*item).items()}


def _sizes_as_text(arch: TransformerArchitecture) -> str:
    """The text that a fingerprint hashes first. It must never change: runs store fingerprints."""
    return (
        f"({arch.size}, {arch.layers}, {arch.heads}, {arch.inner}, {arch.vocabulary}, "
        f"{arch.positions}, {arch.first_position}, {arch.types}, {arch.epsilon}, 0, 0)"
        f"{arch.variant}"
    )


def _refuse_adapter(folder: PathLike, origin: str) -> None:
    if (locate(folder) / _ADAPTER).exists():
        raise HumorJaxError(
            f"{origin} has an adapter ({_ADAPTER}), which is not applied. Merge it into the "
            "weights with PEFT's merge_and_unload and save that model, or remove it."
        )


def _refuse_shared_keys(config: dict[str, Any], origin: str) -> None:
    """Refuse unsupported values of the keys that transformers obeys in every family.

    No config class declares these keys, so `Family.check_known` does not see them.
    """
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
    """Join tensors into one parameter. It is a copy, which changes to the file cannot alter."""
    length, rest = sum(map(len, parts)), parts[0].shape[1:]
    if not transposed:
        return np.concatenate(parts, out=_aligned((length, *rest), dtype), casting="unsafe")
    # Strips of a few rows fit the CPU's cache, so NumPy transposes them faster than a whole matrix.
    strips = [part[row : row + 8].T for part in parts for row in range(0, len(part), 8)]
    return np.concatenate(strips, axis=1, out=_aligned((*rest, length), dtype), casting="unsafe")


def _aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Allocate an array on a 64-byte boundary, so that JAX can use it on a CPU without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
