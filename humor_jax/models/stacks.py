"""Stacking the parameters of several layers into one array, so that a scan can read them in place.

A stack's name says which layers it holds. For example, `encoder.layers.0-11.qkv.kernel` has twelve
layers along its first axis. Stacks exist only in memory: checkpoints and exports store each layer
under its own name, so they do not depend on whether the run scanned its layers.
"""

import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Params, Tensor

_LAYER_RANGE = re.compile(r"(?<=\.layers\.)(\d+)-(\d+)(?=\.)")


def stack_name(layers: range) -> str:
    return f"{layers[0]}-{layers[-1]}" if len(layers) > 1 else str(layers[0])


def layer_names(name: str) -> list[str]:
    """Return the name of each layer in a stack. Any other name is returned in a list of one."""
    if not (found := _LAYER_RANGE.search(name)):
        return [name]
    layers = range(int(found[1]), int(found[2]) + 1)
    return [_LAYER_RANGE.sub(str(layer), name) for layer in layers]


def layer_shapes(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """Return the shapes that these parameters have when every layer is stored by itself."""
    return {
        layer: shape if layer == name else shape[1:]
        for name, shape in shapes.items()
        for layer in layer_names(name)
    }


def stacked(
    params: Params, names: Iterable[str], stack: Callable[[list[Tensor]], Tensor] = np.stack
) -> Params:
    """Return the array for each of `names`, from `params` that hold every layer by itself."""
    return {
        name: params[name] if name in params else stack([params[n] for n in layer_names(name)])
        for name in names
    }


def by_layer(params: Mapping[str, Tensor]) -> dict[str, NDArray]:
    """Copy `params` to the host, and split each stack into its layers. This undoes `stacked`."""
    layers: dict[str, NDArray] = {}
    for name, array in params.items():
        names, on_host = layer_names(name), np.asarray(array)
        layers.update(zip(names, on_host if len(names) > 1 else [on_host], strict=True))
    return layers
