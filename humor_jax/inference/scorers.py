"""A stored model of any kind, ready to grade edits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.packing import doubled
from humor_jax.batching.views import Views
from humor_jax.data.headlines import Edit
from humor_jax.data.metrics import Metrics
from humor_jax.data.rows import Rows, evaluate_tables
from humor_jax.errors import HumorJaxError
from humor_jax.inference.pipeline import Method, Pipeline, clip
from humor_jax.inference.progress import OnProgress, ProgressLog, part_of
from humor_jax.models.siamese import Siamese
from humor_jax.runs.feature_cache import FeatureStore, MemoryStore
from humor_jax.runs.program import load_program
from humor_jax.runs.stored import Stored, StoredEnsemble, StoredModel
from humor_jax.runtime.devices import Devices

CHUNK = 4096  # Edits in flight at once, which bounds the memory that scoring takes.
_PROGRAM_EDITS = 64
_FEW_EDITS = 512  # Up to this many, compiling costs a program more than padding does.


class Chunk(NamedTuple):
    edits: Sequence[Edit]
    features: NDArray
    store: FeatureStore | None
    report: OnProgress


class Scorer(ABC):
    features: tuple[str, ...]  # The columns that it needs beside each edit.
    frozen_encoders: list[str]  # The names of those whose passes can be shared.

    def grades(
        self,
        edits: Sequence[Edit],
        store: FeatureStore | None = None,
        features: NDArray | None = None,
    ) -> NDArray:
        """A grade from 0 to 3 for each edit. Frozen encoders read and fill `store`."""
        grades = clip(self._in_chunks(self.grade_chunk, edits, store, features))
        if np.isnan(grades).any():
            edit = edits[int(np.isnan(grades).argmax())]
            raise HumorJaxError(
                f"The grade of {edit.replacement!r} in {edit.original!r} is not finite. The "
                "model's weights are damaged, or its features are far out of range."
            )
        return grades

    def embeddings(self, edits: Sequence[Edit], features: NDArray | None = None) -> NDArray:
        return self._in_chunks(self.embed_chunk, edits, None, features)

    def grade_rows(self, tables: Sequence[Rows], store: FeatureStore | None) -> list[NDArray]:
        """Grades for several tables in one pass: the pairs of a split reuse its single edits."""
        features = np.concatenate([rows.features(self.features) for rows in tables])
        grades = self.grades([edit for rows in tables for edit in rows.edits], store, features)
        return np.split(grades, np.cumsum([len(rows.edits) for rows in tables])[:-1])

    def evaluate(self, tables: Sequence[Rows], store: FeatureStore | None) -> Metrics:
        return evaluate_tables(tables, self.grade_rows(tables, store))

    def _in_chunks(
        self,
        compute: Callable[[Chunk], NDArray],
        edits: Sequence[Edit],
        store: FeatureStore | None,
        features: NDArray | None,
    ) -> NDArray:
        if features is None and self.features:
            raise HumorJaxError(
                f"This model also reads {', '.join(self.features)} for each edit. Give them as "
                "columns to `predict`, or in Python as features={name: values}."
            )
        if not edits:
            return np.zeros(0, np.float32)
        features = np.zeros((len(edits), 0), np.float32) if features is None else features
        first: dict[tuple[Edit, bytes], int] = {}
        same = [first.setdefault((e, features[i].tobytes()), i) for i, e in enumerate(edits)]
        distinct, back = np.unique(same, return_inverse=True)
        # Chunks of one size mostly compile to one shape.
        chunks = np.array_split(distinct, -(-len(distinct) // CHUNK))
        progress, results = ProgressLog(f"Grading {len(distinct)} edits"), []
        for number, chunk in enumerate(chunks):
            report = part_of(progress, number, len(chunks))
            results.append(
                compute(Chunk([edits[i] for i in chunk], features[chunk], store, report))
            )
            report(1)
        return np.concatenate(results)[back]

    def unreadable(self, edits: Sequence[Edit]) -> dict[Edit, str]:
        """Why the model cannot take each edit that it cannot, such as one of too many tokens."""
        try:
            self.tokenize(edits)
        except HumorJaxError as error:
            if len(edits) == 1:
                return {edits[0]: str(error)}
            return self.unreadable(edits[::2]) | self.unreadable(edits[1::2])
        return {}

    @abstractmethod
    def tokenize(self, edits: Sequence[Edit]) -> None: ...

    @abstractmethod
    def grade_chunk(self, chunk: Chunk) -> NDArray: ...

    @abstractmethod
    def embed_chunk(self, chunk: Chunk) -> NDArray: ...


def open_scorer(stored: Stored, precision: str = "float32") -> Scorer:
    if isinstance(stored, StoredEnsemble):
        return _Ensemble(stored, precision)
    return _Parameters(stored, precision) if stored.program is None else _Program(stored)


class _Parameters(Scorer):
    def __init__(self, stored: StoredModel, precision: str) -> None:
        config, pretrained, devices = (
            stored.config,
            stored.pretrained,
            Devices(tuple(jax.local_devices())),
        )
        model = Siamese.of(config, pretrained.architecture, devices.precision(precision))
        self._pipeline = Pipeline(config, pretrained, model, devices)
        self._params = self._pipeline.place(stored.params)
        self.features = config.features

    @property
    def frozen_encoders(self) -> list[str]:  # type: ignore[override]
        pipeline = self._pipeline
        return [pipeline.pretrained.fingerprint] if pipeline.config.cacheable else []

    def tokenize(self, edits: Sequence[Edit]) -> None:
        self._pipeline.views(edits)

    def grade_chunk(self, chunk: Chunk) -> NDArray:
        return self._apply(Siamese.grade, chunk)

    def embed_chunk(self, chunk: Chunk) -> NDArray:
        return self._apply(Siamese.embed, chunk)

    def _apply(self, method: Method, chunk: Chunk) -> NDArray:
        pipeline = self._pipeline
        prepared = pipeline.prepare(pipeline.views(chunk.edits), chunk.features, chunk.store)
        return pipeline.finish(prepared, pipeline.run(self._params, prepared, method, chunk.report))


class _Program(_Parameters):
    """Grades come from the StableHLO itself, which takes one padded sequence a row."""

    def __init__(self, stored: StoredModel) -> None:
        super().__init__(stored, "float32")
        self._score = load_program(stored)

    @property
    def frozen_encoders(self) -> list[str]:  # type: ignore[override]
        return []  # The program runs its own.

    def grade_chunk(self, chunk: Chunk) -> NDArray:
        edits, features, _, report = chunk
        views, few = self._pipeline.views(edits), len(edits) <= _FEW_EDITS
        longest = views.lengths[views.spans[views.examples, 0]].max(axis=1)
        order, grades = np.argsort(longest), np.empty(len(edits), np.float32)
        size = _PROGRAM_EDITS // 8 if few else _PROGRAM_EDITS
        for first in range(0, len(order), size):
            chosen = order[first : first + size]
            padded, need = np.resize(chosen, size), int(longest[chosen].max())
            length = doubled(32, need) if few else need + -need % 8
            inputs = _one_per_row(views, padded, length, self._pipeline.pretrained.vectors)
            inputs += (features[padded],) if self.features else ()
            grades[chosen] = np.asarray(self._score(self._params, *inputs))[: len(chosen)]
            report((first + len(chosen)) / len(order))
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


class _Ensemble(Scorer):
    def __init__(self, stored: StoredEnsemble, precision: str) -> None:
        self._bias, self._weights = stored.bias, [stored.weights[name] for name in stored.members]
        self._members = [open_scorer(member, precision) for member in stored.members.values()]
        self.features = tuple(dict.fromkeys(n for m in self._members for n in m.features))
        self.frozen_encoders = [name for m in self._members for name in m.frozen_encoders]

    def tokenize(self, edits: Sequence[Edit]) -> None:
        for member in self._members:
            member.tokenize(edits)

    def grade_chunk(self, chunk: Chunk) -> NDArray:
        total = np.full(len(chunk.edits), self._bias, np.float32)
        for weight, (member, own) in zip(self._weights, self._each(chunk), strict=True):
            total += weight * clip(member.grade_chunk(own))
        return total

    def embed_chunk(self, chunk: Chunk) -> NDArray:
        parts = [member.embed_chunk(own) for member, own in self._each(chunk)]
        return np.hstack([np.zeros((len(chunk.edits), 0), np.float32), *parts])

    def _each(self, chunk: Chunk) -> Iterator[tuple[Scorer, Chunk]]:
        """Each member gets its own columns, and a store if it shares its encoder with another."""
        shared = MemoryStore()
        for place, member in enumerate(self._members):
            shares = any(self.frozen_encoders.count(name) > 1 for name in member.frozen_encoders)
            own = chunk.features[:, [self.features.index(name) for name in member.features]]
            store = chunk.store or (shared if shares else None)
            report = part_of(chunk.report, place, len(self._members))
            yield member, Chunk(chunk.edits, own, store, report)
