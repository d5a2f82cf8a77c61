"""What every kind of model shares on the way from edits to grades."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import DataConfig, Scale
from humor_jax.data.headlines import Edit
from humor_jax.data.metrics import Metrics
from humor_jax.data.rows import Rows, evaluate_tables
from humor_jax.errors import HumorJaxError
from humor_jax.inference.progress import OnProgress, ProgressLog, part_of
from humor_jax.runs.feature_cache import FeatureStore

CHUNK = 4096  # Edits in flight at once, which bounds the memory that scoring takes.


class Chunk(NamedTuple):
    """Some distinct edits."""

    edits: Sequence[Edit]
    features: NDArray  # [edits, features]
    store: FeatureStore | None = None  # Which frozen encoders read and fill.
    report: OnProgress = lambda done: None
    chunks: int = 1  # How many like it make up the job.


class Scorer(ABC):
    """Finds the distinct edits, splits them into chunks, and checks the grades.

    A subclass says how one chunk is graded. `scorers.open_scorer` picks one for a stored model.
    """

    features: tuple[str, ...] = ()  # The columns that it needs beside each edit.
    data = DataConfig()  # What it grades, and on which scale.

    @abstractmethod
    def grade_chunk(self, chunk: Chunk) -> NDArray:
        """A grade for each edit, which need not be within the scale."""

    @abstractmethod
    def embed_chunk(self, chunk: Chunk) -> NDArray: ...

    @abstractmethod
    def tokenize(self, edits: Sequence[Edit]) -> object:
        """Raises a HumorJaxError if the model cannot take one of them."""

    def frozen_encoders(self) -> list[str]:
        """The fingerprints of those whose output the members of an ensemble can share."""
        return []

    def warm(self) -> None:
        """Do the slow work of a first call now."""
        edit, features = self._example(), np.zeros((1, len(self.features)), np.float32)
        self.grade_chunk(Chunk([edit], features))

    def grades(
        self,
        edits: Sequence[Edit],
        store: FeatureStore | None = None,
        features: NDArray | None = None,
    ) -> NDArray:
        """A grade on the scale for each edit. Frozen encoders read and fill `store`."""
        grades = self.clip(self._in_chunks(self.grade_chunk, edits, store, features))
        if np.isnan(grades).any():
            edit = edits[int(np.isnan(grades).argmax())]
            raise HumorJaxError(
                f"The grade of {edit.replacement!r} in {edit.original!r} is not finite. The "
                "model's weights are damaged, or its features are far out of range."
            )
        return grades

    def clip(self, grades: NDArray) -> NDArray:
        return clip(grades, self.data.bounds)

    def embeddings(self, edits: Sequence[Edit], features: NDArray | None = None) -> NDArray:
        return self._in_chunks(self.embed_chunk, edits, None, features)

    def grade_rows(self, tables: Sequence[Rows], store: FeatureStore | None) -> list[NDArray]:
        """Grades for several tables in one pass: the pairs of a split reuse its single edits."""
        for rows in tables:
            self._require_its_kind(rows)
        features = np.concatenate([rows.features(self.features) for rows in tables])
        grades = self.grades([edit for rows in tables for edit in rows.edits], store, features)
        return np.split(grades, np.cumsum([len(rows.edits) for rows in tables])[:-1])

    def evaluate(self, tables: Sequence[Rows], store: FeatureStore | None) -> Metrics:
        return evaluate_tables(tables, self.grade_rows(tables, store))

    def unreadable(self, edits: Sequence[Edit]) -> dict[Edit, str]:
        """The edits that the model cannot take, such as one of too many tokens, and why."""
        try:
            self.tokenize(edits)
        except HumorJaxError as error:
            if len(edits) == 1:
                return {edits[0]: str(error)}
            return self.unreadable(edits[::2]) | self.unreadable(edits[1::2])
        return {}

    def _example(self) -> Edit:
        return Edit("", "a", "", "a" if self.data.whole_texts else "b")

    def _require_its_kind(self, rows: Rows) -> None:
        kinds, target = ("edited headlines", "whole texts"), self.data.target or "rating"
        if rows.whole_texts != self.data.whole_texts:
            own, found = kinds[self.data.whole_texts], kinds[rows.whole_texts]
            raise HumorJaxError(f"This model grades {own}, and {rows.name} holds {found}.")
        if rows.target not in (target, "preference"):  # Any grade can rank.
            raise HumorJaxError(
                f"This model was trained on {target}s, and {rows.name} holds {rows.target}s."
            )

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
        firsts, which = distinct(edits, features)
        # Chunks of one size mostly compile to one shape.
        chunks = np.array_split(firsts, -(-len(firsts) // CHUNK))
        progress, results = ProgressLog(f"Grading {len(firsts)} edits"), []
        for number, places in enumerate(chunks):
            own, report = [edits[i] for i in places], part_of(progress, number, len(chunks))
            results.append(compute(Chunk(own, features[places], store, report, len(chunks))))
            report(1)
        return np.concatenate(results)[which]


def distinct(edits: Sequence[Edit], features: NDArray) -> tuple[NDArray, NDArray]:
    """Where each distinct edit first comes, and which of those each edit is.

    Grading each only once saves time, and makes a pair of equal edits an exact tie.
    """
    first: dict[tuple[Edit, bytes], int] = {}
    firsts = [first.setdefault((edit, features[i].tobytes()), i) for i, edit in enumerate(edits)]
    return np.unique(firsts, return_inverse=True)


def clip(grades: NDArray, scale: Scale) -> NDArray:
    """What is not finite becomes NaN, so that it cannot pass for a grade."""
    return np.where(np.isfinite(grades), np.clip(grades, *scale), np.nan)
