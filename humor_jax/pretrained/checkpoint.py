"""Finding and reading an encoder's tensors in a folder of safetensors files.

A tensor is looked up by the name that it has in an encoder without a task head, whatever prefix the
checkpoint adds to that name.
"""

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
# PyTorch adds these to the tensor names of a module that it compiles, shards or recomputes.
_WRAPPERS = re.compile(r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
# Buffers and task heads, which a checkpoint may hold but which are not weights of the encoder.
_NOT_ENCODER = re.compile(
    r"embeddings\.(position|token_type)_ids|(pooler|cls|lm_head|vocab_\w+|(pre_)?classifier|"
    r"qa_outputs|score|head|decoder)\..*|h\.\d+\.attn\.(masked_)?bias|.*rotary_emb\.inv_freq|"
    r"h\.\d+\.(crossattention|ln_cross_attn)\..*"
)
_LAYER = re.compile(r"(?:(?:encoder|transformer)\.layer|layers|h)\.(\d+)\.")


@dataclass(frozen=True, eq=False)
class _Tensor:
    name: str  # The name in the file.
    dtype: str
    shape: tuple[int, ...]
    content: NDArray[np.uint8]  # A memory map of the tensor's bytes, which are read on first use.


def weight_files(folder: Path, listed: Collection[str], origin: str) -> list[str]:
    """Choose the files that hold the weights, from the `listed` names.

    The weights need not be downloaded yet. Only the index of the shards must be in `folder`.
    """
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
    """The tensors in a checkpoint's files. `origin` names the checkpoint in error messages.

    `tied` maps a tensor's name to another name under which it may have been saved.
    """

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
        """Return a tensor as a view of its file, in the file's own precision."""
        tensor = self._find(name)
        if tensor.dtype not in _FLOATS:
            raise HumorJaxError(
                f"{self._origin} has {tensor.name} as {tensor.dtype}. Quantised weights are not "
                "supported."
            )
        return tensor.content.view(_FLOATS[tensor.dtype]).reshape(tensor.shape)

    def require(self, shapes: Shapes) -> None:
        """Refuse the checkpoint unless it has each of these tensors, unquantised, in that shape."""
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
        """Whether the checkpoint holds different values for two tensors that should be tied."""
        pairs = [pair for pair in self._tied.items() if all(self._by_ending[n] for n in pair)]
        return any(not np.array_equal(self[first], self[second]) for first, second in pairs)

    def refuse_others(self, encoder: Shapes, layers: int) -> None:
        """Refuse unknown tensors inside the encoder, which mean that it computes something else.

        Layers beyond the config's number of `layers` are ignored, as transformers ignores them.
        """
        # Find the prefix of the encoder's names from its last tensor. That one is never tied to a
        # task head, so it cannot have been saved under the head's name.
        *_, last = encoder
        prefix = _modern(self._find(last).name).removesuffix(last)
        used = {self._find(name) for name in encoder}
        unused = [name for name, tensor in self._tensors.items() if tensor not in used]
        inside = [name.removeprefix(prefix) for name in unused if name.startswith(prefix)]
        inside = [n for n in inside if not (layer := _LAYER.match(n)) or int(layer[1]) < layers]
        if others := [name for name in inside if not _NOT_ENCODER.fullmatch(name)]:
            raise HumorJaxError(
                f"{self._origin} has weights that humor-jax does not know: {', '.join(others[:4])}."
            )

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
    """Memory-map a file's tensors, and return them by name, aliases included."""
    # safetensors is used only to validate the header. Reading with it would copy each tensor while
    # holding the GIL, which takes twice as long and stalls the thread that traces the step.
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
    """Strip PyTorch's wrappers from a name, and rename TensorFlow's `gamma` and `beta`."""
    name = _WRAPPERS.sub("", name)
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))
