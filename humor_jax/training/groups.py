"""Grouping the trained parameters into the arrays that the optimiser updates.

A GPU pays a kernel launch for each array however small it is, so all the biases and norm scales
are concatenated into one vector. Every group is padded so that it divides evenly among the devices.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Params, Tensor


class ParamSpec(NamedTuple):
    """What the optimiser knows about one trained parameter, which may be a stack of layers."""

    shape: tuple[int, ...]
    dtype: str  # The precision of the copy that the model reads, and of its gradient.
    rate_scales: tuple[float, ...] = (1.0,)  # The learning rate's factor, for each layer it holds.
    is_small: bool = False  # Small matrices of one width, such as LoRA's, share a group.

    @property
    def is_matrix(self) -> bool:
        """Whether this is a weight matrix or a stack of them, and not a bias or a norm's scale."""
        return len(self.shape) - (len(self.rate_scales) > 1) > 1


@dataclass(frozen=True)
class ParamGroup:
    """One array of the optimiser. It holds one large matrix, or many small arrays end to end.

    A stack of matrices is reshaped into one tall matrix, so that it can be sharded by rows.
    """

    names: tuple[str, ...]
    specs: tuple[ParamSpec, ...]

    @property
    def dtype(self) -> str:
        return self.specs[0].dtype

    @property
    def is_matrix(self) -> bool:
        return self.specs[0].is_matrix

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(self._lengths), *(self.specs[0].shape[-1:] if self.is_matrix else ()))

    @property
    def _lengths(self) -> list[int]:
        """The length that each member takes up along the group's first axis."""
        return [prod(spec.shape[:-1] if self.is_matrix else spec.shape) for spec in self.specs]

    def rate_scales(self, devices: int) -> float | NDArray:
        """Return the factor by which `train.layer_decay` scales this group's learning rate.

        If the group's layers have different factors, the result is [devices, rows of a shard].
        """
        if len(distinct := {scale for spec in self.specs for scale in spec.rate_scales}) == 1:
            return distinct.pop()
        members = zip(self.specs, self._lengths, strict=True)
        rows = np.concatenate(
            [np.repeat(spec.rate_scales, n // len(spec.rate_scales)) for spec, n in members]
        )
        rows = np.pad(rows, (0, -len(rows) % devices)).astype(np.float32)
        return rows.reshape(devices, -1, *[1] * self.is_matrix)

    def pack(self, params: Params, devices: int) -> Tensor:
        members = zip(self.names, self._lengths, strict=True)
        array = jnp.concatenate([params[name].reshape(n, *self.shape[1:]) for name, n in members])
        extra = -len(array) % devices
        return jnp.pad(array, [(0, extra)] + [(0, 0)] * (array.ndim - 1)) if extra else array

    def unpack(self, array: Tensor) -> Params:
        members = zip(self.names, self.specs, self._lengths, accumulate(self._lengths), strict=True)
        return {name: array[end - n : end].reshape(spec.shape) for name, spec, n, end in members}


class ParamGroups(tuple[ParamGroup, ...]):
    """All the groups of a run. `pack` and `unpack` convert to and from parameters by name."""

    @classmethod
    def of(cls, specs: Mapping[str, ParamSpec]) -> Self:
        members: dict[object, list[str]] = {}
        for name, spec in sorted(specs.items()):
            width = spec.shape[-1] if spec.is_matrix else None
            stands_alone = spec.is_matrix and not spec.is_small
            members.setdefault(name if stands_alone else (width, *spec[1:]), []).append(name)
        return cls(
            ParamGroup(tuple(names), tuple(specs[name] for name in names))
            for names in members.values()
        )

    @property
    def names(self) -> list[str]:
        return [name for group in self for name in group.names]

    def pack(self, params: Params, devices: int) -> list[Tensor]:
        return [group.pack(params, devices) for group in self]

    def unpack(self, arrays: Sequence[Tensor]) -> Params:
        parts = (group.unpack(array) for group, array in zip(self, arrays, strict=True))
        return {name: array for part in parts for name, array in part.items()}
