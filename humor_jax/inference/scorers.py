"""The scorer for each kind of stored model."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.packing import doubled
from humor_jax.batching.views import Views
from humor_jax.data.headlines import Edit
from humor_jax.inference.jax_scorer import JaxScorer
from humor_jax.inference.onnx_export import OnnxScorer
from humor_jax.inference.progress import part_of
from humor_jax.inference.scorer import Chunk, Scorer
from humor_jax.models.siamese import Siamese
from humor_jax.runs.feature_cache import MemoryStore
from humor_jax.runs.program import load_program
from humor_jax.runs.stored import Stored, StoredEnsemble, StoredModel
from humor_jax.runtime.devices import Devices

_PROGRAM_EDITS = 64  # In one call of a StableHLO program.
_FEW_EDITS = 512  # Up to this many, compiling another length costs more than padding does.


def open_scorer(stored: Stored, precision: str = "float32") -> Scorer:
    """The one place where a stored model's kind decides how its chunks are graded."""
    if isinstance(stored, StoredEnsemble):
        return _EnsembleScorer(stored, precision)
    if stored.is_onnx:
        return OnnxScorer(stored)
    if stored.program is not None:
        return _StableHloScorer(stored)
    return _jax_scorer(stored, precision)


def _jax_scorer(stored: StoredModel, precision: str) -> JaxScorer:
    config, pretrained = stored.config, stored.pretrained
    devices = Devices(tuple(jax.local_devices()))
    model = Siamese.of(config, pretrained.architecture, devices.precision(precision))
    return JaxScorer(config, pretrained, model, devices, stored.params)


class _StableHloScorer(Scorer):
    """Grades come from the exported program itself, which takes one padded sequence a row."""

    def __init__(self, stored: StoredModel) -> None:
        self._jax, self.data = _jax_scorer(stored, "float32"), stored.data
        self._score, self.features = load_program(stored, self._jax.devices.jit), self._jax.features

    def tokenize(self, edits: Sequence[Edit]) -> Views:
        return self._jax.tokenize(edits)

    def embed_chunk(self, chunk: Chunk) -> NDArray:
        return self._jax.embed_chunk(chunk)

    def grade_chunk(self, chunk: Chunk) -> NDArray:
        views, count = self.tokenize(chunk.edits), len(chunk.edits)
        longest = views.lengths[views.spans[views.examples, 0]].max(axis=1)
        order, grades = np.argsort(longest), np.empty(count, np.float32)
        few = count <= _FEW_EDITS
        size = 1 if count == 1 else _PROGRAM_EDITS // 8 if few else _PROGRAM_EDITS
        for first in range(0, count, size):
            chosen = order[first : first + size]
            padded, need = np.resize(chosen, size), int(longest[chosen].max())
            length = doubled(32, need) if few else need + -need % 8
            inputs = _one_per_row(views, padded, length, self._jax.pretrained.vectors)
            inputs += (chunk.features[padded],) if self.features else ()
            grades[chosen] = np.asarray(self._score(self._jax.params, *inputs))[: len(chosen)]
            chunk.report((first + len(chosen)) / count)
        return grades


def _one_per_row(
    views: Views, edits: NDArray, length: int, vectors: NDArray | None
) -> tuple[NDArray, ...]:
    bounds = views.spans[views.examples[edits]]
    sequences = bounds[..., 0].copy()
    bounds[..., 0] = views.lengths[sequences]
    real = np.arange(length) < bounds[..., :1]
    places = np.where(real, views.offsets[sequences][..., None] + np.arange(length), 0)
    tokens, types = views.tokens[places] * real, views.types[places] * real
    return (tokens, types, bounds) + (() if vectors is None else (np.asarray(vectors[tokens]),))


class _EnsembleScorer(Scorer):
    def __init__(self, stored: StoredEnsemble, precision: str) -> None:
        self._bias, self._weights = stored.bias, [stored.weights[name] for name in stored.members]
        self._members = [open_scorer(member, precision) for member in stored.members.values()]
        self.features = tuple(dict.fromkeys(n for m in self._members for n in m.features))
        self.data = stored.data

    def tokenize(self, edits: Sequence[Edit]) -> None:
        for member in self._members:
            member.tokenize(edits)

    def frozen_encoders(self) -> list[str]:
        return [name for member in self._members for name in member.frozen_encoders()]

    def warm(self) -> None:
        for member in self._members:
            member.warm()
        super().warm()

    def grade_chunk(self, chunk: Chunk) -> NDArray:
        total = np.full(len(chunk.edits), self._bias, np.float32)
        for weight, (member, own) in zip(self._weights, self._each(chunk), strict=True):
            total += weight * self.clip(member.grade_chunk(own))
        return total

    def embed_chunk(self, chunk: Chunk) -> NDArray:
        parts = [member.embed_chunk(own) for member, own in self._each(chunk)]
        return np.hstack([np.zeros((len(chunk.edits), 0), np.float32), *parts])

    def _each(self, chunk: Chunk) -> Iterator[tuple[Scorer, Chunk]]:
        """Each member gets its own columns, and a store if it shares its encoder with another."""
        shared, encoders = MemoryStore(), self.frozen_encoders()
        for place, member in enumerate(self._members):
            shares = any(encoders.count(name) > 1 for name in member.frozen_encoders())
            own = chunk.features[:, [self.features.index(name) for name in member.features]]
            store = chunk.store or (shared if shares else None)
            report = part_of(chunk.report, place, len(self._members))
            yield member, chunk._replace(features=own, store=store, report=report)
