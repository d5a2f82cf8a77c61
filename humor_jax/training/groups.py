"""Trained parameters as the optimiser holds them: few arrays, each divisible among the devices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from humor_jax.batching.batch import Params, Tensor


class ParamSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: str  # What the model reads it as, and so what its gradient is. The master is float32.
    rate_scale: float = 1.0


@dataclass(frozen=True)
class ParamGroup:
    """One matrix, or many vectors end to end, since a small array costs a kernel like any other."""

    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    dtype: str
    rate_scale: float

    @property
    def is_matrix(self) -> bool:
        return len(self.shapes[0]) > 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shapes[0] if self.is_matrix else (sum(map(prod, self.shapes)),)

    def padded_shape(self, devices: int) -> tuple[int, ...]:
        return -(-self.shape[0] // devices) * devices, *self.shape[1:]

    def pack(self, params: Params, devices: int, xp: Any) -> Tensor:
        parts = [params[name] for name in self.names]
        array = parts[0] if self.is_matrix else xp.concatenate([part.ravel() for part in parts])
        extra = -len(array) % devices
        return xp.pad(array, [(0, extra)] + [(0, 0)] * (array.ndim - 1)) if extra else array

    def unpack(self, array: Tensor) -> Params:
        if self.is_matrix:
            return {self.names[0]: array[: self.shape[0]]}
        ends = np.cumsum([prod(shape) for shape in self.shapes]).tolist()
        return {
            name: array[end - prod(shape) : end].reshape(shape)
            for name, shape, end in zip(self.names, self.shapes, ends, strict=True)
        }


class ParamGroups(tuple[ParamGroup, ...]):
    @classmethod
    def of(cls, specs: Mapping[str, ParamSpec]) -> Self:
        members: dict[tuple[Any, ...], list[str]] = {}
        for name, spec in sorted(specs.items()):
            alone = name if len(spec.shape) > 1 else None
            members.setdefault((alone, spec.dtype, spec.rate_scale), []).append(name)
        return cls(
            ParamGroup(tuple(names), tuple(specs[name].shape for name in names), dtype, scale)
            for (_, dtype, scale), names in members.items()
        )

    def pack(self, params: Params, devices: int, xp: Any = np) -> list[Tensor]:
        """`xp` is NumPy on the host, and `jax.numpy` in a step."""
        return [group.pack(params, devices, xp) for group in self]

    def unpack(self, arrays: Sequence[Tensor]) -> Params:
        parts = (group.unpack(array) for group, array in zip(self, arrays, strict=True))
        return {name: array for part in parts for name, array in part.items()}
