"""Trained parameters as the optimiser holds them: few arrays, each divisible among the devices."""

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
    shape: tuple[int, ...]
    dtype: str  # What the model reads it as, and so what its gradient is. The master is float32.
    rate_scales: tuple[float, ...] = (1.0,)  # One for each layer, if it is a stack of layers.

    @property
    def is_matrix(self) -> bool:
        """Or a stack of matrices."""
        return len(self.shape) - (len(self.rate_scales) > 1) > 1


@dataclass(frozen=True)
class ParamGroup:
    """One matrix, or many vectors end to end, since a small array costs a kernel like any other.

    A stack of matrices lies as one tall matrix, which any number of devices can share evenly.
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
        """How much of the group's first axis each member takes."""
        return [prod(spec.shape[:-1] if self.is_matrix else spec.shape) for spec in self.specs]

    def rate_scales(self, devices: int) -> float | NDArray:
        """One number for the whole group or, if its layers differ, [devices, rows of a shard]."""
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
    @classmethod
    def of(cls, specs: Mapping[str, ParamSpec]) -> Self:
        members: dict[object, list[str]] = {}
        for name, spec in sorted(specs.items()):
            members.setdefault(name if spec.is_matrix else spec[1:], []).append(name)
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
