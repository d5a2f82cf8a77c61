"""Distillation: a stage before the fit, in which a teacher grades the rows that a student learns.

A `Lesson` lists those rows: the real training rows, and more that are invented or read from a file
of unlabelled texts. `teach` has the teacher grade them. The ordinary fit then trains on the result.
"""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.recipes import changed, flatten
from humor_jax.config.schema import READING_KEYS, Config, DataConfig
from humor_jax.data.columns import expected_columns
from humor_jax.data.formats import read_table
from humor_jax.data.invented import as_rows, invent_edits
from humor_jax.data.rows import Rows, parse_rows
from humor_jax.data.seen import Seen
from humor_jax.data.splits import Splits, TooLong
from humor_jax.errors import HumorJaxError
from humor_jax.files import read_json, write_json
from humor_jax.inference.progress import ProgressLog, part_of
from humor_jax.inference.scorer import Scorer
from humor_jax.inference.scorers import open_scorer
from humor_jax.preprocessing import Edit
from humor_jax.runs.feature_cache import CacheEntry, DiskStore, FeatureStore
from humor_jax.runs.folder import RunFolder
from humor_jax.runs.provenance import encoder_used
from humor_jax.runs.readings import reading_for
from humor_jax.runs.stored import Stored, open_stored

GRADES_FILE = "teacher-grades.json"

_GRADED_AT_ONCE = 1024  # An interrupted run loses the grades of at most this many rows.
_MOST_HELD_BACK = 2000

log = logging.getLogger(__name__)


def with_teachers_reading(config: Config, teacher: Stored) -> Config:
    """Make the student read files as its teacher does, except where its recipe says otherwise."""
    if features := [name for model in teacher.models for name in model.config.features]:
        raise HumorJaxError(
            f"The teacher also reads the column {features[0]}, which invented rows do not have."
        )
    own, usual, theirs = (
        flatten(data.model_dump(include=set(READING_KEYS)), "data.")
        for data in (config.data, DataConfig(), reading_for(teacher))
    )
    keys = {key: value for key, value in theirs.items() if own[key] == usual[key]}
    if teacher.data.whole_texts:
        keys["data.funlines"] = False
    return changed(config, keys, "With the teacher's data settings")


@dataclass(frozen=True)
class Lesson:
    """The rows that a teacher is to grade for a student."""

    teacher: str  # The teacher's path or hub id. Its weights are opened only while it grades.
    facts: dict[str, Any]  # The run's summary records these under `distill`.
    teacher_key: str  # A digest that identifies the teacher.
    real: Splits  # The data's own rows. Dev has only those that the teacher did not train on.
    edits: list[Edit]  # The real training edits, followed by the extra ones.
    judged: NDArray  # The judges' grade of each edit, or NaN where it is not to be used.
    judges_share: float  # The weight of `judged` in a target, from `distill.judges`.
    # If the teacher was refitted on dev, no graded rows are left to validate on. This many edits
    # are then held back from the end, and the student is validated on its teacher's grades of them.
    held_back: int

    @classmethod
    def of(
        cls, config: Config, teacher: Stored, seen: Seen, splits: Splits, too_long: TooLong
    ) -> Self:
        """Choose the rows that the teacher is to grade.

        `seen` holds the teacher's training rows, and `too_long` finds the edits that are too long
        for the student's encoder.
        """
        settings, train, dev = config.distill, splits.train, splits.dev
        assert settings.teacher
        if train.whole_texts != teacher.data.whole_texts:
            kind = "whole texts" if teacher.data.whole_texts else "edited headlines"
            raise HumorJaxError(f"The teacher grades {kind}, which {train.name} does not hold.")
        unseen = seen.unseen(dev)
        if len(unseen):
            left_out = splits.dev_left_out + len(dev) - len(unseen)
            splits = replace(splits, dev=dev.take(unseen), dev_left_out=left_out)

        # FunLines' players graded on a higher scale, and a preference gives no grade at all.
        is_usable = np.repeat(train.sources == 0, train.subtask) & (train.target != "preference")
        judged = dict(
            zip(train.edits, np.where(is_usable, train.grades.ravel(), np.nan), strict=True)
        )
        real = len(judged)

        extra = _extra_edits(config, [train, dev], seen)
        in_dev, refused = Seen.of(dev.edits if len(unseen) else []), too_long(extra)
        for edit in extra:
            if edit not in in_dev and edit not in refused:
                judged.setdefault(edit, np.nan)

        held_back = 0 if len(unseen) else min(_MOST_HELD_BACK, -(-len(judged) // 5))
        facts = {
            "teacher": settings.teacher,
            "teacher_encoders": sorted({encoder_used(model) for model in teacher.models}),
            "extra_rows": len(judged) - real,
            "validated_on": "teacher" if held_back else "dev",
        }
        described = [
            (model.config.model_dump(mode="json"), model.summary) for model in teacher.models
        ]
        key = _digest(json.dumps([teacher.summary, described], sort_keys=True)).hex()
        grades = np.array(list(judged.values()))
        return cls(
            settings.teacher, facts, key, splits, list(judged), grades, settings.judges, held_back
        )

    @property
    def fingerprint(self) -> str:
        """A digest that changes whenever the teacher or any of the rows does."""
        return _digest(self.teacher_key, *(part for edit in self.edits for part in edit)).hex()

    def splits(self, grades: NDArray | None = None) -> Splits:
        """Return the rows that the student trains and validates on, given the teacher's `grades`.

        Without them every target is 0, which is enough to plan the run. An edit whose grade is NaN
        was too long for the teacher, and is left out.
        """
        grades = np.zeros(len(self.edits)) if grades is None else grades
        mixed = grades + self.judges_share * np.nan_to_num(self.judged - grades)
        places, border = np.flatnonzero(~np.isnan(grades)), len(self.edits) - self.held_back

        def rows(name: str, chosen: NDArray, targets: NDArray) -> Rows:
            return as_rows(self.real.train, name, [self.edits[i] for i in chosen], targets[chosen])

        train, dev = rows("the teacher's rows", places[places < border], mixed), self.real.dev
        if self.held_back:
            dev = replace(
                rows("the held-back rows", places[places >= border], grades), target="rating"
            )
        return replace(self.real, train=train, dev=dev)


def teach(lesson: Lesson, run: RunFolder, precision: str) -> NDArray:
    """Return the teacher's grade of each edit of the lesson, and keep them in the run's folder.

    The grades are also written to the cache as they are computed. An interrupted run, or another
    student of the same teacher, then asks only for those that are missing. An edit that is too long
    for the teacher gets NaN.
    """
    path = run.path / GRADES_FILE
    if path.exists() and (kept := read_json(path)).get("lesson") == lesson.fingerprint:
        return np.array(kept["grades"], float).astype(np.float32)

    store, name = DiskStore(), f"teacher-{lesson.teacher_key}-{precision}"
    keys = {edit: _digest(*edit) for edit in lesson.edits}
    known: dict[bytes, float] = {}
    for entry in store.entries(name, set(keys.values())):
        known.update(zip(entry.keys, entry.pooled.tolist(), strict=True))
    # Sorting brings the edits of a headline together, so the teacher encodes their context once.
    if missing := sorted(edit for edit, key in keys.items() if key not in known):
        log.info(
            "The teacher has %s of %s rows left to grade.", f"{len(missing):,}", f"{len(keys):,}"
        )
        scorer = open_scorer(open_stored(lesson.teacher), precision)
        refused = scorer.too_long(missing)
        missing = [edit for edit in missing if edit not in refused]
        real = set(lesson.real.train.edits)
        # Real edits reuse the encoder vectors that a frozen teacher cached in training. For extra
        # edits only the grades are cached, since their vectors would fill gigabytes for no use.
        for entry in chain(
            _graded(scorer, [edit for edit in missing if edit in real], store, "real"),
            _graded(scorer, [edit for edit in missing if edit not in real], None, "extra"),
        ):
            store.add(name, entry)
            known.update(zip(entry.keys, entry.pooled.tolist(), strict=True))

    grades = [known.get(key) for key in keys.values()]
    write_json(path, {"lesson": lesson.fingerprint, "grades": grades})
    return np.array(grades, float).astype(np.float32)


def _graded(
    scorer: Scorer, edits: Sequence[Edit], vectors: FeatureStore | None, kind: str
) -> Iterator[CacheEntry]:
    """Grade the edits a part at a time, and yield each part's grades as an entry for the cache.

    `vectors` is the cache of a frozen encoder's outputs, if any. `kind` labels the progress log.
    """
    progress = ProgressLog(f"The teacher is grading {len(edits):,} {kind} rows")
    starts = range(0, len(edits), _GRADED_AT_ONCE)
    for number, first in enumerate(starts):
        part = edits[first : first + _GRADED_AT_ONCE]
        report = part_of(progress, number, len(starts))
        grades = scorer.grades(part, vectors, progress=report)
        yield CacheEntry([_digest(*edit) for edit in part], grades)
        report(1)


def _extra_edits(config: Config, tables: Sequence[Rows], seen: Seen) -> list[Edit]:
    """Read `distill.texts`, or else invent edits of the headlines that the teacher trained on."""
    settings, train = config.distill, tables[0]
    if settings.texts:
        table = read_table(settings.texts, expected_columns(config.data), config.data)
        skipped: dict[Any, str] = {}
        rows = parse_rows(table, False, skipped, config.data.reading).for_model(config.data)
        if skipped:
            log.warning("%s: left out %d rows that cannot be read.", rows.name, len(skipped))
        return list(dict.fromkeys(rows.edits))[: settings.rows]
    if train.whole_texts:
        log.info("Texts cannot be invented. Pass --texts with unlabelled ones to teach more rows.")
        return []
    real = [edit for rows in tables for edit in rows.edits if edit in seen]
    if not real:
        raise HumorJaxError(
            f"The teacher trained on no row of {train.name}, and edits are invented only from its "
            "training headlines. Pass --data with the teacher's own data."
        )
    return invent_edits(list(dict.fromkeys(real)), settings.rows)


def _digest(*texts: str) -> bytes:
    return hashlib.blake2b("\0".join(texts).encode(), digest_size=16).digest()
