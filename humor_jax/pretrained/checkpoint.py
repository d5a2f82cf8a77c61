"""A folder's safetensors files, read by the names that a bare encoder gives its tensors."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors
from numpy.typing import NDArray

from humor_jax.errors import HumorJaxError
from humor_jax.files import read_json
from humor_jax.models.families.family import Shapes

WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"
_FLOATS = {"F16": np.float16, "BF16": ml_dtypes.bfloat16, "F32": np.float32, "F64": np.float64}
# PyTorch puts these around any module that it compiles, shards or recomputes.
_WRAPPERS = re.compile(r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
# Buffers and task heads: in a checkpoint, but no part of its encoder.
_NOT_ENCODER = re.compile(
    r"embeddings\.(position|token_type)_ids|(pooler|cls|lm_head|vocab_\w+|(pre_)?classifier|"
    r"qa_outputs|score|head|decoder)\..*|h\.\d+\.attn\.(masked_)?bias|.*rotary_emb\.inv_freq|"
    r"h\.\d+\.(crossattention|ln_cross_attn)\..*"
)
_LAYER = re.compile(r"(?:(?:encoder|transformer)\.layer|layers|h)\.(\d+)\.")


@dataclass(frozen=True, eq=False)
class _Tensor:
    name: str  # As it was saved.
    dtype: str
    shape: tuple[int, ...]
    content: NDArray[np.uint8]  # Mapped, and not yet read.


def weight_files(folder: Path, listed: Collection[str], origin: str) -> list[str]:
    """Which of the `listed` files hold the weights. Only the index need be in `folder`."""
    if WHOLE in listed:
        return [WHOLE]
    if INDEX not in listed:
        raise HumorJaxError(
            f"{origin} has no {WHOLE}. Pickled weights, such as pytorch_model.bin, are never "
            "loaded: load the model with transformers, and save_pretrained writes safetensors."
        )
    index = read_json(folder / INDEX)
    shards = index.get("weight_map") if isinstance(index, dict) else None
    if not (shards and isinstance(shards, dict) and all(type(s) is str for s in shards.values())):
        raise HumorJaxError(f"The {INDEX} of {origin} needs a weight_map from tensors to files.")
    names = sorted({Path(name).name for name in shards.values()})
    if missing := [name for name in names if name not in listed]:
        raise HumorJaxError(f"{origin} lacks {', '.join(missing[:4])}, which its {INDEX} names.")
    return names


class WeightFiles:
    def __init__(self, paths: Iterable[Path], tied: Mapping[str, str], origin: str) -> None:
        self._tied, self._origin = tied, origin
        self._tensors = {_modern(n): tensor for path in paths for n, tensor in _map(path).items()}
        # Wrappers add prefixes of any kind, so a tensor is found by how its name ends.
        self._by_ending: dict[str, set[_Tensor]] = defaultdict(set)
        for name, tensor in self._tensors.items():
            parts = name.split(".")
            for start in range(len(parts)):
                self._by_ending[".".join(parts[start:])].add(tensor)

    def __getitem__(self, name: str) -> NDArray:
        """A view of the file, in the file's own precision."""
        tensor = self._find(name)
        if tensor.dtype not in _FLOATS:
            raise HumorJaxError(
                f"{self._origin} has {tensor.name} as {tensor.dtype}. Quantised weights are not "
                "supported."
            )
        return tensor.content.view(_FLOATS[tensor.dtype]).reshape(tensor.shape)

    def require(self, shapes: Shapes) -> None:
        """Each of these tensors must be here, unquantised, and as large as the config says."""
        if missing := [name for name in shapes if not self._candidates(name)]:
            raise HumorJaxError(f"{self._origin} has no weights for {', '.join(missing[:4])}.")
        for name, shape in shapes.items():
            if self[name].shape != shape:
                tensor = self._find(name)
                raise HumorJaxError(
                    f"{self._origin} does not fit its config.json: {tensor.name} has shape "
                    f"{tensor.shape}, not {shape}."
                )

    def unties(self) -> bool:
        """Whether two tensors that should be one are both here, and differ."""
        pairs = [pair for pair in self._tied.items() if all(self._by_ending[n] for n in pair)]
        return any(not np.array_equal(self[first], self[second]) for first, second in pairs)

    def refuse_others(self, encoder: Shapes, layers: int) -> None:
        """An unknown tensor inside the encoder means that it computes something we do not.

        Layers above the config's number are left out, as transformers leaves them.
        """
        *_, last = encoder  # It is shared with no head, so what precedes its name is the prefix.
        prefix = _modern(self._find(last).name).removesuffix(last)
        used = {self._find(name) for name in encoder}
        unused = [name for name, tensor in self._tensors.items() if tensor not in used]
        inside = [name.removeprefix(prefix) for name in unused if name.startswith(prefix)]
        inside = [n for n in inside if not (layer := _LAYER.match(n)) or int(layer[1]) < layers]
        if others := [name for name in inside if not _NOT_ENCODER.fullmatch(name)]:
            raise HumorJaxError(f"{self._origin} has unmapped weights: {', '.join(others[:4])}.")

    def _candidates(self, name: str) -> set[_Tensor]:
        return self._by_ending[name] or self._by_ending[self._tied.get(name, name)]

    def _find(self, name: str) -> _Tensor:
        first, *others = sorted(self._candidates(name), key=lambda tensor: tensor.name)
        if others:
            raise HumorJaxError(
                f"{self._origin} holds more than one encoder: {first.name} and {others[0].name}. "
                "Save the one you want by itself."
            )
        return first


def _map(path: Path) -> dict[str, _Tensor]:
    """A file's tensors, under each name that they have."""
    # safetensors checks the header. It would also copy each tensor out, holding the GIL, which
    # doubles the time and stalls whichever thread is tracing the step.
    try:
        with safetensors.safe_open(path, "np"):
            content = np.asarray(np.memmap(path, np.uint8, "r"))
    except (OSError, safetensors.SafetensorError) as error:
        raise HumorJaxError(f"{path} is missing or damaged: {error}") from error
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    header, body = json.loads(content[8:start].tobytes()), content[start:]
    metadata = header.pop("__metadata__", None) or {}
    tensors = {
        name: _Tensor(name, x["dtype"], tuple(x["shape"]), body[slice(*x["data_offsets"])])
        for name, x in header.items()
    }
    # A shared tensor is stored once, with its other names in the metadata.
    return {alias: tensors[name] for alias, name in metadata.items() if name in tensors} | tensors


def _modern(name: str) -> str:
    """Without PyTorch's wrappers, or TensorFlow's names for a LayerNorm's parameters."""
    name = _WRAPPERS.sub("", name)
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))
