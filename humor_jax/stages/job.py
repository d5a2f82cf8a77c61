"""A model's recipe with its rows and its start, checked, and the list of stages that train it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import jax

from humor_jax.config.schema import Config
from humor_jax.data.folds import Folds
from humor_jax.data.seen import Seen
from humor_jax.data.sources import Source
from humor_jax.data.splits import Splits, load_splits
from humor_jax.errors import HumorJaxError
from humor_jax.runs import migrations
from humor_jax.runs.folder import ADAPT, FOLDS, SELECTION, RunFolder
from humor_jax.runtime.devices import Devices
from humor_jax.stages.start import Start, inherited_rows, open_start
from humor_jax.stages.targets import for_rows
from humor_jax.training.adaptation import adaptation_config


@dataclass(frozen=True)
class Stage:
    """One run, in a folder of its own. It reads what earlier stages left in theirs."""

    kind: Literal["adapt", "fold", "fit", "refit"]
    folder: tuple[str, ...]  # Within the job's folder.
    config: Config
    splits: Splits
    folds: Folds | None = None  # Those that it reports on.

    @cached_property
    def fitted(self) -> Splits:
        """The rows that it trains and validates on."""
        return self.splits.for_refitting() if self.kind == "refit" else self.splits


@dataclass(frozen=True)
class Job:
    """`train` runs its stages, and `plan` estimates them."""

    source: Source
    start: Start
    inherited: Seen  # What the start has trained on.
    devices: Devices
    precision: str
    rules: migrations.Rules
    stages: list[Stage]  # The last makes the model.

    @classmethod
    def of(
        cls,
        config: Config,
        source: Source,
        devices: Devices,
        run: RunFolder | None = None,
        rules: migrations.Rules | None = None,
    ) -> Self:
        """Refuse whatever can be refused, and write nothing. A stopped `run` goes on as it began.

        `rules` are those of the ensemble that the model is a member of.
        """
        if config.head_type.solved and jax.process_count() > 1:
            raise HumorJaxError(f"head.kind={config.head.kind} is fitted in a single process.")
        begun, precision = run and run.begun(), str(config.train.precision)
        if begun:
            rules = migrations.rules_of(begun.facts["format"])
            precision = migrations.precision_begun(begun.facts, begun.config, devices.is_cpu)
        rules = rules or migrations.Rules()
        # A fault in the training rows should not wait for the encoder.
        train = source.read_as(config.data).read(config.data.subtask, "train")
        start = open_start(config, begun, prepare=True)
        start = start._replace(config=for_rows(start.config, train)) if train else start
        source = source.read_as(start.config.data)
        config, inherited = start.config, inherited_rows(start, source)
        splits = migrations.older_splits(rules, source, config, run.facts if run and begun else {})
        splits = splits or load_splits(source, config.data, inherited)
        if not begun:
            splits.train.refuse_answers(config.features)
        count, folds = config.data.folds, None
        if count:
            folds = Folds.of(splits.train, count, inherited, rules.assign_folds)
        stages = stages_of(config, splits, folds)
        stages[-1].fitted.fingerprint(config)  # This reads every column that training will.
        return cls(source, start, inherited, devices, devices.precision(precision), rules, stages)


def stages_of(config: Config, splits: Splits, folds: Folds | None) -> list[Stage]:
    """In order: the folds, the fit and the refit, each after its adaptation if it has one."""
    chosen = (SELECTION,) if config.data.refit else ()
    fit = Stage("fit", chosen, _with_data(config, refit=False), splits, folds)
    runs = []
    if folds and not config.head_type.solved:  # A solve yields all its folds at once.
        for fold in folds.used:
            rows = replace(splits, train=folds.training_rows(fold))
            folder = *chosen, FOLDS, str(fold)
            runs.append(Stage("fold", folder, _with_data(fit.config, folds=None), rows))
    runs.append(fit)
    if config.data.refit:
        runs.append(Stage("refit", (), config, splits))

    stages = []
    for run in runs:
        if config.adapt.epochs:
            own = _with_data(config, folds=None) if run.kind == "refit" else run.config
            stages.append(Stage("adapt", (*run.folder, ADAPT), adaptation_config(own), run.splits))
        stages.append(run)
    return stages


def with_precision(config: Config, precision: str) -> Config:
    return config.model_copy(
        update={"train": config.train.model_copy(update={"precision": precision})}
    )


def _with_data(config: Config, **keys: object) -> Config:
    return config.model_copy(update={"data": config.data.model_copy(update=keys)})
