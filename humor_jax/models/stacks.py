"""Layers whose parameters are held as one array each, so that a scan reads them with no copy.

A stack's name says which layers it holds: `encoder.layers.0-11.qkv.kernel` has twelve along its
first axis. Stacks exist only in memory. Checkpoints and exports name each layer by itself.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Params, Tensor

_LAYERS = re.compile(r"(?<=\.layers\.)(\d+)-(\d+)(?=\.)")


def stack_name(layers: range) -> str:
    return f"{layers[0]}-{layers[-1]}" if len(layers) > 1 else str(layers[0])


def layer_names(name: str) -> list[str]:
    """The names that a stack's layers have by themselves. Any other name stands for itself."""
    if not (found := _LAYERS.search(name)):
        return [name]
    return [_LAYERS.sub(str(layer), name) for layer in range(int(found[1]), int(found[2]) + 1)]


class Layers(NamedTuple):
    """The layers of a stack, not yet joined. Joining them on the device saves the host a copy."""

    each: list[Tensor]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.each), *self.each[0].shape


def grouped(params: Params, names: Iterable[str]) -> Params:
    """`params`, with the layers of each stack among `names` gathered under the stack's name."""
    params = dict(params)
    for name in names:
        layers = layer_names(name)
        if len(layers) > 1 and layers[0] in params:
            params[name] = Layers([params.pop(layer) for layer in layers])
    return params


def joined(params: Params, stack: Callable[[list[Tensor]], Tensor] = np.stack) -> Params:
    """`params`, with each of its `Layers` made one array."""
    return {name: stack(x.each) if isinstance(x, Layers) else x for name, x in params.items()}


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
