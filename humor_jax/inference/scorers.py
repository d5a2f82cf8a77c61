"""A stored model of any kind, ready to grade edits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.packing import doubled
from humor_jax.batching.views import Views, make_views
from humor_jax.data.headlines import Edit
from humor_jax.data.metrics import Metrics
from humor_jax.data.rows import Rows, evaluate_tables
from humor_jax.errors import HumorJaxError
from humor_jax.inference.predictor import HIGHEST, LOWEST, Predictor
from humor_jax.parallel import Devices
from humor_jax.runs.feature_cache import FeatureStore, MemoryStore
from humor_jax.runs.stored import Stored, StoredEnsemble, StoredModel

CHUNK = 4096  # Edits in flight at once, which bounds the memory that scoring takes.
_PROGRAM_EDITS = 64


class Scorer(ABC):
    def grades(self, edits: Sequence[Edit], store: FeatureStore | None = None) -> NDArray:
        """A grade from 0 to 3 for each edit. Frozen encoders read and fill `store`."""
        places: dict[Edit, int] = {}
        back = [places.setdefault(edit, len(places)) for edit in edits]
        distinct = list(places)
        count = -(-len(distinct) // CHUNK)
        # Chunks of one size mostly compile to one shape.
        size = -(-len(distinct) // count) if count else 0
        chunks = [self._chunk(distinct[i * size : (i + 1) * size], store) for i in range(count)]
        return np.concatenate([np.zeros(0, np.float32), *chunks])[back]

    def grade_rows(self, tables: Sequence[Rows], store: FeatureStore | None) -> list[NDArray]:
        """Grades for several tables in one pass: the pairs of a split reuse its single edits."""
        grades = self.grades([edit for rows in tables for edit in rows.edits], store)
        return np.split(grades, np.cumsum([len(rows.edits) for rows in tables])[:-1])

    def evaluate(self, tables: Sequence[Rows], store: FeatureStore | None) -> Metrics:
        return evaluate_tables(tables, self.grade_rows(tables, store))

    def frozen_encoders(self) -> list[str]:
        """The fingerprints of the encoders whose passes can be shared."""
        return []

    @abstractmethod
    def _chunk(self, edits: Sequence[Edit], store: FeatureStore | None) -> NDArray: ...


def open_scorer(stored: Stored, precision: str = "float32") -> Scorer:
    if isinstance(stored, StoredEnsemble):
        return _Ensemble(stored, precision)
    return _Parameters(stored, precision) if stored.program is None else _Program(stored)


class _Parameters(Scorer):
    def __init__(self, stored: StoredModel, precision: str) -> None:
        devices = Devices(tuple(jax.local_devices()))
        self._predictor = Predictor(stored.config, stored.pretrained, devices, precision)
        self._params = devices.replicate(stored.params)

    def frozen_encoders(self) -> list[str]:
        predictor = self._predictor
        return [predictor.pretrained.fingerprint] if predictor.config.cacheable else []

    def _chunk(self, edits: Sequence[Edit], store: FeatureStore | None) -> NDArray:
        return self._predictor.grades(self._params, self._predictor.views(edits), store)


class _Program(Scorer):
    def __init__(self, stored: StoredModel) -> None:
        self._views, self._pretrained = stored.config.views, stored.pretrained
        self._params = jax.device_put(stored.params)
        try:
            self._score = jax.jit(jax.export.deserialize(bytearray(stored.program or b"")).call)
        except Exception as error:  # flatbuffers raises whatever the bad bytes lead it to.
            raise HumorJaxError(
                f"The StableHLO in {stored.pretrained.name} is damaged, or from a newer JAX than "
                f"{jax.__version__}."
            ) from error

    def _chunk(self, edits: Sequence[Edit], store: FeatureStore | None) -> NDArray:
        views = make_views(edits, self._views, self._pretrained.tokenizer)
        longest = views.lengths[views.readings[views.examples, 0]].max(axis=1)
        order, grades = np.argsort(longest), np.empty(len(edits), np.float32)
        size = min(_PROGRAM_EDITS, doubled(1, len(edits)))
        for first in range(0, len(order), size):
            chosen = order[first : first + size]
            length = -(-int(longest[chosen].max()) // 8) * 8
            inputs = _arguments(views, np.resize(chosen, size), length, self._pretrained.vectors)
            grades[chosen] = np.asarray(self._score(self._params, *inputs))[: len(chosen)]
        return grades


def _arguments(
    views: Views, edits: NDArray, length: int, vectors: NDArray | None
) -> tuple[NDArray, ...]:
    """The exported function's arguments after `params`."""
    bounds = views.readings[views.examples[edits]]
    sequences = bounds[..., 0].copy()
    bounds[..., 0] = views.lengths[sequences]
    real = np.arange(length) < bounds[..., :1]
    places = np.where(real, views.offsets[sequences][..., None] + np.arange(length), 0)
    tokens, types = views.tokens[places] * real, views.types[places] * real
    return (tokens, types, bounds) + (() if vectors is None else (np.asarray(vectors[tokens]),))


class _Ensemble(Scorer):
    def __init__(self, stored: StoredEnsemble, precision: str) -> None:
        self._bias = stored.bias
        self._members = [
            (stored.weights[name], open_scorer(member, precision))
            for name, member in stored.members.items()
        ]

    def frozen_encoders(self) -> list[str]:
        return [name for _, member in self._members for name in member.frozen_encoders()]

    def _chunk(self, edits: Sequence[Edit], store: FeatureStore | None) -> NDArray:
        encoders, shared = self.frozen_encoders(), MemoryStore()
        total = np.full(len(edits), self._bias, np.float32)
        for weight, member in self._members:
            shares = any(encoders.count(name) > 1 for name in member.frozen_encoders())
            total += weight * member._chunk(edits, store or (shared if shares else None))
        return np.clip(total, LOWEST, HIGHEST)
