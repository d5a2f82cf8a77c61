"""What can be said of a grade beyond its value: how sure it is, how it ranks, and why."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import DataConfig
from humor_jax.data import profile
from humor_jax.data.headlines import Edit, named, parse_text
from humor_jax.data.profile import Examples, Profile, trigrams, why_unfamiliar
from humor_jax.data.rows import Rows
from humor_jax.data.sources import Source
from humor_jax.data.splits import load_splits
from humor_jax.errors import HumorJaxError
from humor_jax.inference.intervals import bounds, interval_on
from humor_jax.inference.scorer import Scorer
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.held_out import unseen_split
from humor_jax.runs.stored import Stored, read_attached
from humor_jax.suggestions.gate import Gate

UNCALIBRATED = (
    "This model has no calibration, so it gives no interval. For a copy that has one, run "
    "`humor-jax export MODEL DIR --calibrate --data SOURCE` with at least 9 held-out rows."
)
_SHORTLIST, _NEAREST = 48, 3

log = logging.getLogger(__name__)


def calibrated(stored: Stored, source: Source) -> Stored:
    """The same model, with an interval fitted on the source's unseen dev rows, and its profile."""
    _require_ratings(stored)
    dev = unseen_split(stored, source, "dev").tables[0]
    (grades,) = open_scorer(stored).grade_rows([dev], DiskStore())
    interval = interval_on(dev, grades)
    if interval is None:
        raise HumorJaxError(f"{dev.name} has too few unseen rows to calibrate on; 9 are needed.")
    settings = stored.models[0].config.data if stored.models else DataConfig()
    attached = stored.attached | profile.describe(load_splits(source, settings))
    return replace(stored, summary=stored.summary | {"interval": interval}, attached=attached)


def _require_ratings(stored: Stored) -> None:
    if (target := stored.data.target) in ("label", "preference"):
        raise HumorJaxError(f"An interval is for ratings, and this model was trained on {target}s.")


class Details:
    def __init__(self, stored: Stored, scorer: Scorer, gate: Gate) -> None:
        self._stored, self._scorer, self._gate = stored, scorer, gate

    @cached_property
    def profile(self) -> Profile | None:
        return read_attached(self._stored, profile.PROFILE_FILE, Profile)

    @property
    def is_calibrated(self) -> bool:
        return bool(self._stored.summary.get("interval"))

    def predict(self, tables: Sequence[Rows], interval: bool) -> list[dict[str, NDArray]]:
        """For each table, the columns that go beside its ids."""
        if interval and any(rows.subtask == 2 for rows in tables):
            raise HumorJaxError("An interval is for single edits, and these rows are pairs.")
        if interval and not self.is_calibrated:
            _require_ratings(self._stored)
            raise HumorJaxError(UNCALIBRATED)
        self.warn_of_unfamiliar([edit for rows in tables for edit in rows.edits])
        answered = zip(tables, self._scorer.grade_rows(tables, None), strict=True)
        return [
            {"pred": rows.answers(grades), **(self._bounds(grades) if interval else {})}
            for rows, grades in answered
        ]

    def _bounds(self, grades: NDArray) -> dict[str, NDArray]:
        unknown = (np.full(len(grades), None),) * 2
        interval = self._stored.summary.get("interval")
        low, high = bounds(interval, grades) if interval else unknown
        return {"low": low, "high": high}

    def warn_of_unfamiliar(self, edits: Sequence[Edit]) -> list[str | None]:
        """Returns why each edit is unlike the training data, if it is."""
        reasons = [why_unfamiliar(edit, self.profile) for edit in edits]
        if odd := [(edit, why) for edit, why in zip(edits, reasons, strict=True) if why]:
            edit, why = odd[0]
            others = f" The same goes for {len(odd) - 1} more." if odd[1:] else ""
            log.warning("The grade of %r means little: %s.%s", edit.edited[:80], why, others)
        return reasons

    def describe(self, edits: Sequence[Edit], features: NDArray | None) -> list[dict[str, Any]]:
        grades = self._scorer.grades(edits, features=features)
        lows, highs = (end.tolist() for end in self._bounds(grades).values())
        reasons = self.warn_of_unfamiliar(edits)
        is_rating = self._stored.data.target in (None, "rating")
        if is_rating and not self.is_calibrated:
            log.info(UNCALIBRATED)
        return [
            {
                **named(edit, self._stored.data.whole_texts),
                "grade": grade,
                "low": lows[i],
                "high": highs[i],
                "percentile": self.profile.percentile(grade)
                if self.profile and is_rating
                else None,
                "unfamiliar": reasons[i],
            }
            for i, (edit, grade) in enumerate(zip(edits, grades.tolist(), strict=True))
        ]

    def explain(
        self, edits: Sequence[Edit], features: NDArray | None, allow_offensive: bool
    ) -> list[dict[str, Any]]:
        lines = self.describe(edits, features)
        for place, (edit, line) in enumerate(zip(edits, lines, strict=True)):
            own = None if features is None else features[place]
            line["words"] = self._effects(edit, line["grade"], own)
            line["nearest"] = self._nearest(edit, own, allow_offensive) if self._examples else None
        return lines

    @cached_property
    def _examples(self) -> Examples | None:
        return read_attached(self._stored, profile.EXAMPLES_FILE, Examples)

    def _effects(self, edit: Edit, grade: float, features: NDArray | None) -> list[dict[str, Any]]:
        """How far the grade falls without each word, and with the original in the edit's place."""

        def without_each(side: str) -> list[tuple[str, Edit]]:
            text = getattr(edit, side)
            pattern = r"(\S*\w\S*) ?" if side == "before" else r" ?(\S*\w\S*)"
            return [
                (word[1], edit._replace(**{side: text[: word.start()] + text[word.end() :]}))
                for word in re.finditer(pattern, text)
            ]

        undone = edit.replacement, edit._replace(replacement=edit.word)
        changes = [*without_each("before"), undone, *without_each("after")]
        if self._stored.data.whole_texts:
            shorter = [(word, e.word.strip()) for word, e in without_each("word")]
            changes = [(word, parse_text(text)) for word, text in shorter if text] or changes
        words, variants = zip(*changes, strict=True)
        grades = self._scorer.grades(variants, features=repeated(features, len(variants)))
        return [
            {"word": w, "effect": grade - g} for w, g in zip(words, grades.tolist(), strict=True)
        ]

    def _nearest(
        self, edit: Edit, features: NDArray | None, allow_offensive: bool
    ) -> list[dict[str, Any]]:
        """By the model's own vectors, among the rows that are spelled most like `edit`."""
        assert self._examples is not None
        rows, letters, words = self._examples.rows, trigrams(edit.replacement), _words(edit)
        alike = [
            _overlap(letters, trigrams(other.replacement)) + _overlap(words, _words(other))
            for other, _ in rows
        ]
        ranked = (rows[i][0] for i in np.argsort(np.negative(alike), kind="stable"))
        choose = islice if allow_offensive else self._gate.first_harmless
        try:
            shortlist = list(choose(ranked, _SHORTLIST))
        except HumorJaxError as error:
            log.warning("No training edits are shown. %s", error)
            return []
        edits, grade_of = [edit, *shortlist], dict(rows)
        vectors = self._scorer.embeddings(edits, repeated(features, len(edits)))
        distances = (np.square(vectors[1:] - vectors[0]) / (vectors.var(axis=0) + 1e-9)).sum(axis=1)
        nearest = [shortlist[i] for i in np.argsort(distances, kind="stable")[:_NEAREST]]
        return [named(e, self._stored.data.whole_texts) | {"grade": grade_of[e]} for e in nearest]


def repeated(features: NDArray | None, count: int) -> NDArray | None:
    return None if features is None else np.tile(features, (count, 1))


def _words(edit: Edit) -> set[str]:
    return set(edit.original.casefold().split())


def _overlap(a: set[str], b: set[str]) -> float:
    return len(a & b) / max(1, len(a | b))
