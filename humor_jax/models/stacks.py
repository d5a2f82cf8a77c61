"""Layers whose parameters are held as one array each, so that a scan reads them with no copy.

A stack's name says which layers it holds: `encoder.layers.0-11.qkv.kernel` has twelve along its
first axis. Stacks exist only in memory. Checkpoints and exports name each layer by itself.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Params

_LAYERS = re.compile(r"(?<=\.layers\.)(\d+)-(\d+)(?=\.)")


def stack_name(layers: range) -> str:
    return f"{layers[0]}-{layers[-1]}" if len(layers) > 1 else str(layers[0])


def layer_names(name: str) -> list[str]:
    """The names that a stack's layers have by themselves. Any other name stands for itself."""
    if not (found := _LAYERS.search(name)):
        return [name]
    return [_LAYERS.sub(str(layer), name) for layer in range(int(found[1]), int(found[2]) + 1)]


def stacked(params: Params, names: Iterable[str]) -> Params:
    """`params`, with the layers of each stack among `names` joined. The arrays are on the host."""
    params = dict(params)
    for name in names:
        layers = layer_names(name)
        if len(layers) > 1 and layers[0] in params:
            params[name] = np.stack([params.pop(layer) for layer in layers])
    return params


class ByLayer(Mapping[str, NDArray]):
    """Stacked parameters under each layer's name. Nothing leaves the device until it is read."""

    def __init__(self, params: Params) -> None:
        self._sources = {
            layer: (array, place if layer != name else ...)
            for name, array in params.items()
            for place, layer in enumerate(layer_names(name))
        }

    def __getitem__(self, name: str) -> NDArray:
        array, place = self._sources[name]
        return np.asarray(array)[place]

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)
