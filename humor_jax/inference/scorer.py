"""The steps of grading that are the same for a JAX model, an ONNX export and an ensemble."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from heapq import nlargest
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.views import TooLongError
from humor_jax.config.schema import DataConfig, Scale
from humor_jax.data.metrics import Metrics
from humor_jax.data.rows import Rows, evaluate_tables
from humor_jax.errors import HumorJaxError
from humor_jax.inference.progress import OnProgress, ProgressLog, part_of
from humor_jax.preprocessing import Edit, parse_text
from humor_jax.runs.feature_cache import FeatureStore

CHUNK = 4096  # The most edits that are tokenized and graded at once. It bounds the memory used.
_CHECKED_FIRST = 8  # A large job first counts the tokens of this many of its longest edits.

Output = Literal["grades", "embeddings"]


class Chunk(NamedTuple):
    """A part of a job that is small enough to grade at once."""

    edits: Sequence[Edit]
    features: NDArray  # [edits, features]: the numeric columns that the model also reads.
    store: FeatureStore | None = None  # The cache of a frozen encoder's vectors, if one is used.
    report: OnProgress = lambda done: None
    chunks: int = 1  # The number of chunks in the whole job.


class Scorer(ABC):
    """Splits a job into chunks of distinct edits, and checks the grades that come back.

    A subclass says how one chunk is computed. `scorers.open_scorer` chooses the subclass.
    """

    features: tuple[str, ...] = ()  # The names of the numeric columns that the model also reads.
    data = DataConfig()  # Whether the model grades edits or texts, and its target and scale.

    @abstractmethod
    def compute(self, chunk: Chunk, output: Output) -> NDArray:
        """Return an unclipped grade or an embedding for each edit, or raise a TooLongError."""

    @abstractmethod
    def too_long(self, edits: Sequence[Edit]) -> dict[Edit, str]:
        """Return every edit that has more tokens than the encoder takes, with the reason."""

    def frozen_encoders(self) -> list[str]:
        """The fingerprints of the encoders whose vectors this scorer can take from a cache."""
        return []

    def warm(self) -> None:
        """Read the weights and compile now, so that the first real call does not have to."""
        features = np.zeros((1, len(self.features)), np.float32)
        self.compute(Chunk([self._example()], features), "grades")

    @property
    def noun(self) -> str:
        """What messages call one of the things that this model grades."""
        return "text" if self.data.whole_texts else "edit"

    def grades(
        self,
        edits: Sequence[Edit],
        store: FeatureStore | None = None,
        features: NDArray | None = None,
        progress: OnProgress | None = None,
    ) -> NDArray:
        """Grade each edit on the model's scale. A frozen encoder reads and fills `store`.

        Progress is logged, unless the caller passes its own `progress`.
        """
        chunks, which = self._split(edits, store, features, progress)
        parts = [self.compute(chunk, "grades") for chunk in chunks]
        grades = self.clip(_joined(parts))[which]
        if np.isnan(grades).any():
            edit = edits[int(np.isnan(grades).argmax())]
            headline = "" if self.data.whole_texts else f" in {edit.original!r}"
            raise HumorJaxError(
                f"The grade of {edit.replacement[:80]!r}{headline} is not finite. The model's "
                "weights are damaged, or its features are far out of range."
            )
        return grades

    def embeddings(self, edits: Sequence[Edit], features: NDArray | None = None) -> NDArray:
        """Return the vector that the head reads for each edit."""
        chunks, which = self._split(edits, None, features, None)
        return _joined([self.compute(chunk, "embeddings") for chunk in chunks])[which]

    def clip(self, grades: NDArray) -> NDArray:
        return clip(grades, self.data.bounds)

    def grade_rows(self, tables: Sequence[Rows], store: FeatureStore | None) -> list[NDArray]:
        """Grade the edits of several tables together, so that one they share is graded once.

        A model of whole texts reads each edited headline as a text.
        """
        tables = [rows.for_model(self.data) for rows in tables]
        features = np.concatenate([rows.features(self.features) for rows in tables])
        try:
            grades = self.grades([edit for rows in tables for edit in rows.edits], store, features)
        except TooLongError as error:
            place = next(rows.place_of(error.edit) for rows in tables if error.edit in rows.edits)
            raise HumorJaxError(f"{place}: {error.reason}.") from None
        return np.split(grades, np.cumsum([len(rows.edits) for rows in tables])[:-1])

    def evaluate(self, tables: Sequence[Rows], store: FeatureStore | None) -> Metrics:
        tables = [rows.for_model(self.data) for rows in tables]
        return evaluate_tables(tables, self.grade_rows(tables, store))

    def _example(self) -> Edit:
        return parse_text("a") if self.data.whole_texts else Edit("", "a", "", "b")

    def _split(
        self,
        edits: Sequence[Edit],
        store: FeatureStore | None,
        features: NDArray | None,
        progress: OnProgress | None,
    ) -> tuple[list[Chunk], NDArray]:
        """Return chunks of the distinct edits, and each edit's index among those."""
        if features is None and self.features:
            raise HumorJaxError(
                f"This model also reads {', '.join(self.features)} for each {self.noun}. Give "
                "them as columns to `predict`, or in Python as features={name: values}."
            )
        if not edits:
            return [], np.zeros(0, int)
        features = np.zeros((len(edits), 0), np.float32) if features is None else features
        firsts, which = distinct(edits, features)
        count = -(-len(firsts) // CHUNK)
        if count > 1:
            self._refuse_longest(edits)
        progress, chunks = progress or ProgressLog(f"Grading {len(firsts)} {self.noun}s"), []
        # The chunks are of equal size, so that they usually share one compiled program.
        for number, places in enumerate(np.array_split(firsts, count)):
            own, report = [edits[i] for i in places], part_of(progress, number, count)
            chunks.append(Chunk(own, features[places], store, report, count))
        return chunks, which

    def _refuse_longest(self, edits: Sequence[Edit]) -> None:
        """Check the token counts of the longest edits, so that a job fails early and not hours in.

        Checking every edit would tokenize the job twice. An edit that has too many tokens without
        being among the longest is still refused, when its chunk is tokenized.
        """
        longest = nlargest(_CHECKED_FIRST, edits, key=lambda edit: len(edit.edited.encode()))
        for edit, reason in self.too_long(longest).items():
            raise TooLongError(edit, reason)


def distinct(edits: Sequence[Edit], features: NDArray) -> tuple[NDArray, NDArray]:
    """Return `firsts`, the index of each distinct edit's first occurrence, and the inverse map.

    As in `np.unique`, `edits[firsts[inverse[i]]]` equals `edits[i]`. Edits count as equal only if
    their features are equal too.

    Grading an edit only once saves time, and makes a pair of equal edits an exact tie.
    """
    first: dict[tuple[Edit, bytes], int] = {}
    firsts = [first.setdefault((edit, features[i].tobytes()), i) for i, edit in enumerate(edits)]
    return np.unique(firsts, return_inverse=True)


def clip(grades: NDArray, scale: Scale) -> NDArray:
    """Clip grades to a scale. An infinite one becomes NaN, so that it cannot pass for a grade."""
    return np.where(np.isfinite(grades), np.clip(grades, *scale), np.nan)


def _joined(parts: list[NDArray]) -> NDArray:
    return np.concatenate(parts) if parts else np.zeros(0, np.float32)
