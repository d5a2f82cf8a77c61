"""Checking a model's recipe against its rows and its encoder, and listing the stages to run."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple, Self

import jax

from humor_jax.batching.views import too_long
from humor_jax.config.schema import Config
from humor_jax.data.folds import Folds
from humor_jax.data.seen import Seen
from humor_jax.data.sources import Source
from humor_jax.data.splits import Splits, load_splits
from humor_jax.errors import HumorJaxError
from humor_jax.runs import migrations
from humor_jax.runs.folder import ADAPT, FOLDS, SELECTION, RunFolder
from humor_jax.runs.held_out import seen_by
from humor_jax.runs.stored import open_stored
from humor_jax.runtime.devices import Devices
from humor_jax.stages.distillation import Lesson, with_teachers_reading
from humor_jax.stages.start import Start, inherited_rows, open_start
from humor_jax.stages.targets import for_rows
from humor_jax.training.adaptation import adaptation_config


@dataclass(frozen=True)
class Stage:
    """One part of a job. It may read what earlier stages left in their folders.

    Every stage but the teacher's grading is a run in a folder of its own.
    """

    kind: Literal["teach", "adapt", "fold", "fit", "refit"]
    folder: tuple[str, ...]  # The path within the job's folder. It is empty for that folder.
    config: Config
    splits: Splits
    folds: Folds | None = None  # The folds whose cross-validated metrics this stage reports.
    lesson: Lesson | None = None  # In distillation, these rows replace the training rows.

    @property
    def fingerprint(self) -> str:
        """A digest of this stage's data, which must not change if the run is resumed."""
        return self.splits.fingerprint(self.config) + (
            self.lesson.fingerprint if self.lesson else ""
        )

    @cached_property
    def fitted(self) -> Splits:
        """The rows that this stage trains and validates on. A refit trains on dev too.

        A student's targets are placeholders here, since its teacher may not have run yet.
        """
        if self.lesson:
            return self.lesson.splits()
        return self.splits.for_refitting() if self.kind == "refit" else self.splits


@dataclass(frozen=True)
class Job:
    """All that is needed to train one model. `train` runs its stages, and `plan` estimates them."""

    source: Source
    start: Start
    inherited: Seen  # The rows that the starting model, or the teacher, has already trained on.
    devices: Devices
    precision: str
    rules: migrations.Rules
    stages: list[Stage]  # The last stage produces the model.

    @classmethod
    def of(
        cls,
        config: Config,
        source: Source,
        devices: Devices,
        run: RunFolder | None = None,
        rules: migrations.Rules | None = None,
    ) -> Self:
        """Validate the recipe, the data and the encoder before anything is written to disk.

        If `run` was stopped, the job keeps the precision, the encoder and the division of the rows
        that it began with. `rules` say how files are read and rows are divided, and are passed so
        that a member of an ensemble follows the format that the ensemble began in.
        """
        if config.head_type.solved and jax.process_count() > 1:
            raise HumorJaxError(f"head.kind={config.head.kind} is fitted in a single process.")
        if config.distill.teacher and jax.process_count() > 1:
            raise HumorJaxError("Distillation runs in a single process.")
        begun, precision = run and run.begun(), str(config.train.precision)
        if begun:
            precision = migrations.precision_begun(begun.facts, begun.config, devices.is_cpu)
        start, source, inherited, rules, splits, lesson = _open(config, source, run, rules, True)
        config, folds = start.config, None
        if not begun:
            splits.train.refuse_answers(config.features)
        if config.data.folds:
            folds = Folds.of(splits.train, config.data.folds, inherited, rules.assign_folds)
        stages = stages_of(config, splits, folds, lesson)
        stages[-1].fitted.fingerprint(config)  # This checks every column that training will read.
        return cls(source, start, inherited, devices, devices.precision(precision), rules, stages)

    @property
    def fit(self) -> Stage:
        """The stage that trains on the whole training split and selects on dev."""
        return next(stage for stage in self.stages if stage.kind == "fit")

    def config_of(self, stage: Stage) -> Config:
        """Return a stage's config, with `train.precision=auto` replaced by its actual value."""
        train = stage.config.train.model_copy(update={"precision": self.precision})
        return stage.config.model_copy(update={"train": train})


def splits_of(config: Config, source: Source, run: RunFolder | None = None) -> Splits:
    """Return the rows that a job would train and validate on, without touching any device."""
    opened = _open(config, source, run, None, prepare=False)
    return opened.lesson.splits() if opened.lesson else opened.splits


def stages_of(
    config: Config, splits: Splits, folds: Folds | None, lesson: Lesson | None = None
) -> list[Stage]:
    """List the folds, the fit and the refit in order, each preceded by its adaptation if any.

    In distillation, the teacher's grading comes before them all.
    """
    chosen = (SELECTION,) if config.data.refit else ()
    fit = Stage("fit", chosen, _with_data(config, refit=False), splits, folds, lesson)
    runs = []
    if folds and not config.head_type.solved:  # A solved head gets all its folds from one solve.
        for fold in folds.used:
            rows = replace(splits, train=folds.training_rows(fold))
            folder = *chosen, FOLDS, str(fold)
            runs.append(Stage("fold", folder, _with_data(fit.config, folds=None), rows))
    runs.append(fit)
    if config.data.refit:
        runs.append(Stage("refit", (), config, splits))

    stages = [Stage("teach", (), config, splits, lesson=lesson)] if lesson else []
    for run in runs:
        if config.adapt.epochs:
            own = _with_data(config, folds=None) if run.kind == "refit" else run.config
            stages.append(Stage("adapt", (*run.folder, ADAPT), adaptation_config(own), run.splits))
        stages.append(run)
    return stages


class _Opened(NamedTuple):
    start: Start
    source: Source
    inherited: Seen
    rules: migrations.Rules
    splits: Splits
    lesson: Lesson | None


def _open(
    config: Config,
    source: Source,
    run: RunFolder | None,
    rules: migrations.Rules | None,
    prepare: bool,
) -> _Opened:
    """Open the encoder and the rows, and complete the config from what the rows hold."""
    begun = run and run.begun()
    rules = migrations.rules_of(begun.facts["format"]) if begun else rules or migrations.Rules()
    source = rules.as_read(source)
    if teacher := open_stored(config.distill.teacher) if config.distill.teacher else None:
        config = with_teachers_reading(config, teacher)
    # The training rows are read first, so that a fault in them is reported before any download.
    train = source.read_as(config.data).read(config.data.subtask, "train")
    start = open_start(config, begun, prepare)
    if train:
        start = start._replace(config=for_rows(start.config, train, rules.format, start.model))
    config, source = start.config, source.read_as(start.config.data)
    inherited = inherited_rows(start, source)
    facts = run.facts if run and begun else {}
    splits = migrations.older_splits(rules, source, config, facts, inherited)
    tokenizer, max_tokens = start.pretrained.tokenizer, config.data.max_tokens
    check = partial(too_long, config=config.views, tokenizer=tokenizer, max_tokens=max_tokens)
    splits = splits or load_splits(source, config.data, inherited, check)
    if teacher is None:
        return _Opened(start, source, inherited, rules, splits, None)
    seen = seen_by(teacher, source)
    lesson = Lesson.of(config, teacher, seen, splits, check)
    return _Opened(start, source, inherited | seen, rules, lesson.real, lesson)


def _with_data(config: Config, **keys: object) -> Config:
    return config.model_copy(update={"data": config.data.model_copy(update=keys)})
