"""What `describe`, `explain` and `predict` report beside a grade.

That is a prediction interval, a percentile, each word's effect and the nearest training rows.
"""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from humor_jax.data import profile
from humor_jax.data.profile import Examples, Profile, trigrams, why_unfamiliar
from humor_jax.data.rows import Rows
from humor_jax.data.sources import Source
from humor_jax.data.splits import Splits
from humor_jax.errors import HumorJaxError
from humor_jax.inference.intervals import bounds, interval_on
from humor_jax.inference.scorer import Scorer
from humor_jax.inference.scorers import open_scorer
from humor_jax.preprocessing import Edit, named, parse_text
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.held_out import is_training_data, seen_by, unseen_split
from humor_jax.runs.readings import as_judged
from humor_jax.runs.stored import Stored, read_attached

UNCALIBRATED = (
    "This model has no calibration, so it gives no interval. For a copy that has one, run "
    "`humor-jax export MODEL DIR --calibrate --data SOURCE` with at least 9 held-out rows."
)
# `explain` embeds the `_SHORTLIST` training rows that are spelled most like an edit, and shows the
# `_NEAREST` of them whose embeddings are closest to the edit's.
_SHORTLIST, _NEAREST = 48, 3

# Takes training rows, the most similar first, and returns up to a given number that may be shown.
Shortlist = Callable[[Iterable[Edit], int], Iterable[Edit]]

log = logging.getLogger(__name__)


def calibrated(stored: Stored, source: Source) -> Stored:
    """Return the same model with an interval that is fitted on the source's unseen rows.

    Those are its dev rows, or all the unseen rows of a single file.
    """
    _require_ratings(stored)
    dev = as_judged(stored, unseen_split(stored, source, "dev").tables[0])
    if dev.target != "rating" or dev.other_scale:
        raise HumorJaxError(
            f"An interval is fitted to ratings on the model's own scale, and {dev.name} has none."
        )
    (grades,) = open_scorer(stored).grade_rows([dev], DiskStore())
    interval = interval_on(dev, grades)
    if interval is None:
        raise HumorJaxError(f"{dev.name} has too few unseen rows to calibrate on; 9 are needed.")
    attached = stored.attached | _recovered_records(stored, source, dev)
    return replace(stored, summary=stored.summary | {"interval": interval}, attached=attached)


def _recovered_records(stored: Stored, source: Source, dev: Rows) -> dict[str, bytes]:
    """Rebuild the profile and the examples of a model's training rows, if the model lacks them.

    An export or an older model may lack those files. They can be rebuilt only if `source` is the
    model's training data, and they then hold only the rows that it is known to have trained on.
    """
    records: dict[str, Any] = {profile.PROFILE_FILE: Profile, profile.EXAMPLES_FILE: Examples}
    lacking = [name for name, kind in records.items() if not read_attached(stored, name, kind)]
    if not (lacking and is_training_data(stored, source)):
        return {}
    subtask = stored.models[0].config.data.subtask
    if not (rows := source.read(subtask, "train")):
        return {}
    if funlines := source.read(subtask, "funlines"):
        rows = rows.joined(funlines, source=1)
    trained = rows.take(np.flatnonzero(seen_by(stored, source).holds(rows)))
    rebuilt = profile.describe(Splits(trained, dev, dev_is_held_out=False))
    return {name: rebuilt[name] for name in lacking}


def _require_ratings(stored: Stored) -> None:
    if (target := stored.data.target) in ("label", "preference"):
        raise HumorJaxError(f"An interval is for ratings, and this model was trained on {target}s.")


class Details:
    """Combines a scorer's grades with what its model recorded about its training and dev rows."""

    def __init__(self, stored: Stored, scorer: Scorer) -> None:
        self._stored, self._scorer = stored, scorer

    @cached_property
    def profile(self) -> Profile | None:
        return read_attached(self._stored, profile.PROFILE_FILE, Profile)

    @property
    def is_calibrated(self) -> bool:
        return bool(self._stored.summary.get("interval"))

    def predict(self, tables: Sequence[Rows], interval: bool) -> list[dict[str, NDArray]]:
        """Return the column `pred` for each table, and `low` and `high` if `interval` is set."""
        if interval and any(rows.subtask == 2 for rows in tables):
            raise HumorJaxError(
                f"An interval is for single {self._scorer.noun}s, and these rows are pairs."
            )
        if interval and not self.is_calibrated:
            _require_ratings(self._stored)
            raise HumorJaxError(UNCALIBRATED)
        as_read = [rows.for_model(self._stored.data) for rows in tables]
        graded = self._scorer.grade_rows(as_read, None)
        self.warn_of_unfamiliar([edit for rows in as_read for edit in rows.edits])
        return [
            {"pred": rows.predictions(grades), **(self._bounds(grades) if interval else {})}
            for rows, grades in zip(tables, graded, strict=True)
        ]

    def warn_of_unfamiliar(self, edits: Sequence[Edit]) -> list[str | None]:
        """Log one warning if any edit is unlike the training data, and return each one's reason."""
        reasons = [why_unfamiliar(edit, self.profile) for edit in edits]
        if odd := [(edit, why) for edit, why in zip(edits, reasons, strict=True) if why]:
            edit, why = odd[0]
            shown = edit.word if edit.is_whole else edit.edited
            others = f" The same goes for {len(odd) - 1} more." if odd[1:] else ""
            log.warning("The grade of %r means little: %s.%s", shown[:80], why, others)
        return reasons

    def describe(self, edits: Sequence[Edit], features: NDArray | None) -> list[dict[str, Any]]:
        """See `Model.describe`."""
        grades = self._scorer.grades(edits, features=features)
        lows, highs = (end.tolist() for end in self._bounds(grades).values())
        reasons = self.warn_of_unfamiliar(edits)
        is_rating = self._stored.data.target in (None, "rating")
        if is_rating and not self.is_calibrated:
            log.info(UNCALIBRATED)
        ranking = self.profile if is_rating else None
        return [
            {
                **named(edit, self._stored.data.whole_texts),
                "grade": grade,
                "low": lows[i],
                "high": highs[i],
                "percentile": ranking.percentile(grade) if ranking else None,
                "unfamiliar": reasons[i],
            }
            for i, (edit, grade) in enumerate(zip(edits, grades.tolist(), strict=True))
        ]

    def explain(
        self, edits: Sequence[Edit], features: NDArray | None, shortlist: Shortlist
    ) -> list[dict[str, Any]]:
        """See `Model.explain`. `shortlist` decides which training rows may be shown."""
        lines = self.describe(edits, features)
        for place, (edit, line) in enumerate(zip(edits, lines, strict=True)):
            own = None if features is None else features[place]
            line["words"] = self._effects(edit, line["grade"], own)
            line["nearest"] = self._nearest(edit, own, shortlist) if self._examples else None
        return lines

    @cached_property
    def _examples(self) -> Examples | None:
        return read_attached(self._stored, profile.EXAMPLES_FILE, Examples)

    def _bounds(self, grades: NDArray) -> dict[str, NDArray]:
        unknown = (np.full(len(grades), None),) * 2
        interval = self._stored.summary.get("interval")
        low, high = bounds(interval, grades) if interval else unknown
        return {"low": low, "high": high}

    def _effects(self, edit: Edit, grade: float, features: NDArray | None) -> list[dict[str, Any]]:
        """Measure how far the grade falls when each word is taken out."""
        data = self._stored.data
        changes = _shorter_texts(edit, data.max_tokens) if data.whole_texts else _shorter(edit)
        words, variants = zip(*changes, strict=True)
        grades = self._scorer.grades(variants, features=repeated(features, len(variants)))
        return [
            {"word": w, "effect": grade - g} for w, g in zip(words, grades.tolist(), strict=True)
        ]

    def _nearest(
        self, edit: Edit, features: NDArray | None, shortlist: Shortlist
    ) -> list[dict[str, Any]]:
        """Find the training rows whose embeddings are nearest to that of `edit`.

        Embedding every training row would take too long, so the search covers only the rows that
        are spelled most like `edit`.
        """
        assert self._examples is not None
        rows, letters, words = self._examples.rows, trigrams(edit.replacement), _words(edit)
        alike = [
            _overlap(letters, trigrams(other.replacement)) + _overlap(words, _words(other))
            for other, _ in rows
        ]
        ranked = (rows[i][0] for i in np.argsort(np.negative(alike), kind="stable"))
        try:
            others = list(shortlist(ranked, _SHORTLIST))
        except HumorJaxError as error:
            log.warning("No training %ss are shown. %s", self._scorer.noun, error)
            return []
        edits, grade_of = [edit, *others], dict(rows)
        vectors = self._scorer.embeddings(edits, repeated(features, len(edits)))
        distances = (np.square(vectors[1:] - vectors[0]) / (vectors.var(axis=0) + 1e-9)).sum(axis=1)
        nearest = [others[i] for i in np.argsort(distances, kind="stable")[:_NEAREST]]
        return [named(e, self._stored.data.whole_texts) | {"grade": grade_of[e]} for e in nearest]


def repeated(features: NDArray | None, count: int) -> NDArray | None:
    """Repeat one edit's features for each of its `count` variants."""
    return None if features is None else np.tile(features, (count, 1))


def _shorter(edit: Edit) -> list[tuple[str, Edit]]:
    """Pair each word of an edited headline with the edit that lacks it.

    The replacement cannot be left out, so the original word is put back in its place.
    """
    before = re.finditer(r"(\S*\w\S*) ?", edit.before)
    after = re.finditer(r" ?(\S*\w\S*)", edit.after)
    return [
        *((word[1], edit._replace(before=_without(word))) for word in before),
        (edit.replacement, edit._replace(replacement=edit.word)),
        *((word[1], edit._replace(after=_without(word))) for word in after),
    ]


def _shorter_texts(text: Edit, max_tokens: int | None) -> list[tuple[str, Edit]]:
    """Pair each word of a whole text with the text that lacks it. The prompt stays as it is.

    With `max_tokens`, only the last `max_tokens` words are tried, since the model reads no others.
    """
    words = list(re.finditer(r" ?(\S*\w\S*)", text.word))
    words = words[-max_tokens:] if max_tokens else words
    shorter = [(w[1], parse_text(rest, text.prompt)) for w in words if (rest := _without(w))]
    return shorter or [(text.word, text)]  # A text of one word cannot be made shorter.


def _without(match: re.Match[str]) -> str:
    return match.string[: match.start()] + match.string[match.end() :]


def _words(edit: Edit) -> set[str]:
    return set(edit.original.casefold().split())


def _overlap(a: set[str], b: set[str]) -> float:
    return len(a & b) / max(1, len(a | b))
