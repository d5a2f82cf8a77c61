"""The schema of a recipe. docs/configuration.md describes every key."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from humor_jax.config.registry import ENCODERS, HEADS, LOSSES

Count = Annotated[int, Field(gt=0, lt=2**31)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Precision = Literal["auto", "float32", "bfloat16"]
View = Literal["edit", "original", "context"]
Target = Literal["rating", "label", "preference"]
Name = Annotated[str, Field(min_length=1)]
Grade = Annotated[float, Field(ge=-1e6, le=1e6)]
Scale = tuple[float, float]
HEADLINE_SCALE, ANY_SCALE = (0.0, 3.0), (-1e6, 1e6)
HEADLINE = "{headline}"
FIELDS = (HEADLINE, "{original}", "{span}", "{edit}")  # The fields of `views.template`.

# The keys of `data` that say how a file is read. A model and its exports remember them.
READING_KEYS = (
    *("columns", "header", "positive", "max_tokens"),
    *("scale", "target", "whole_texts", "prompts"),
)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ColumnsConfig(Section):
    """The names of a file's columns, where they are not the usual ones."""

    id: Name | None = None
    text: Name | None = None
    grade: Name | None = None
    original: Name | None = None
    edit: Name | None = None
    chosen: Name | None = None
    rejected: Name | None = None
    prompt: Name | None = None


class DataConfig(Section):
    columns: ColumnsConfig = ColumnsConfig()
    header: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    positive: Name | None = None
    max_tokens: Count | None = None
    scale: tuple[Grade, Grade] | None = None
    # Unless its rows are the task's rated edits, training fills in these three and `columns.grade`,
    # so that the stored model reads later files in the same way.
    target: Target | None = None
    whole_texts: bool = False
    prompts: bool | None = None
    subtask: Literal[1, 2] = 1
    funlines: bool = False
    sample: bool = False
    limit: Count | None = None
    dev_limit: Count | None = None
    features: tuple[Name, ...] = ()
    folds: Annotated[int, Field(ge=2, le=1000)] | None = None
    refit: bool = False

    @field_validator("scale")
    @classmethod
    def _ascending(cls, scale: Scale | None) -> Scale | None:
        if scale and scale[0] >= scale[1]:
            raise ValueError("it must run from low to high")
        return scale

    @field_validator("positive", mode="before")
    @classmethod
    def _as_text(cls, label: Any) -> Any:
        """YAML reads the labels `2` and `true` as a number and a boolean, but cells are text."""
        return str(label).lower() if isinstance(label, int | float) else label

    @model_validator(mode="after")
    def _positive_is_for_labels(self) -> Self:
        if self.positive and self.target not in (None, "label"):
            raise ValueError(f"data.positive is for labels, and data.target is {self.target}")
        return self

    @property
    def bounds(self) -> Scale:
        """The lowest and the highest possible grade. A preference model's scores are unbounded."""
        if self.target in ("label", "preference"):
            return (0.0, 1.0) if self.target == "label" else ANY_SCALE
        return self.scale or (ANY_SCALE if self.whole_texts else HEADLINE_SCALE)

    @property
    def reading(self) -> "DataConfig":
        """A copy with only the keys that say how a file is read."""
        return DataConfig(**{key: getattr(self, key) for key in READING_KEYS})

    @property
    def lacks_grade_column(self) -> bool:
        """Whether this is a model of texts whose older storage format omits its grade column."""
        return self.whole_texts and self.target != "preference" and not self.columns.grade

    @property
    def predicts(self) -> str:
        """The target in words, such as "ratings in the column offense"."""
        if self.target == "preference":
            return "preferences between pairs"
        kind = f"{self.target or 'rating'}s"
        column = self.columns.grade or (None if self.whole_texts else "meanGrade")
        positive = f", where {self.positive} counts as 1" if self.positive else ""
        return kind + (f" in the column {column}" if column else "") + positive


class ViewsConfig(Section):
    feature: View = "context"
    marked: bool = False
    joint: bool = False
    template: Annotated[str, Field(max_length=1000)] = HEADLINE

    @field_validator("template")
    @classmethod
    def _holds_the_headline(cls, template: str) -> str:
        if HEADLINE not in template:
            raise ValueError(f"it must hold {HEADLINE}")
        if others := set(re.findall(r"\{\w*\}", template)) - set(FIELDS):
            raise ValueError(f"{min(others)} is none of {', '.join(FIELDS)}")
        return template

    @property
    def names(self) -> tuple[View, ...]:
        return ("edit",) if self.feature == "edit" else ("edit", self.feature)


class EncoderConfig(Section):
    """The keys of `encoder` that every encoder has. An encoder's own `Config` adds to them."""

    kind: str = "transformer"
    name: str = "roberta-base"
    revision: str | None = None
    frozen: bool = False


class HeadConfig(Section):
    """The keys of `head` that every head has. A head's own `Config` adds to them."""

    kind: str = "contrast"


class LossConfig(Section):
    """The section `loss`, whose keys are those of the loss that `train.loss` names."""


class KernelConfig(Section):
    widths: Annotated[tuple[Positive, ...], Field(min_length=1)] = (1.0, 2.0)
    ridges: Annotated[tuple[Positive, ...], Field(min_length=1)] = (0.7, 1.5)
    same_source: Annotated[float, Field(ge=1)] = 1.3
    exact_rows: Count = 20_000
    landmarks: Count = 8_000


class TrainConfig(Section):
    epochs: Annotated[int, Field(gt=0, le=1_000_000)] = 10
    max_steps: Count | None = None
    batch_size: Count = 32
    accumulation: Annotated[int, Field(gt=0, le=4096)] = 1
    loss: str = "mse"
    learning_rate: Positive = 3e-4
    schedule: Literal["constant", "linear"] = "constant"
    warmup: Rate = 0.0
    clip_norm: Positive = 5.0
    l2: NonNegative = 0.0
    weight_decay: NonNegative = 0.0
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    top_layers: Count | None = None
    source_offset: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 1
    validations_per_epoch: Count = 3
    keep: Literal["best", "last"] = "best"
    patience: Count | None = None
    init_from: str | None = None
    precision: Precision = "auto"
    parallel: Literal["shard_map", "pmap"] = "shard_map"
    devices: Count | None = None
    packing: bool = True
    shapes: Count | None = None
    row_length: Annotated[int, Field(gt=0, le=8192)] = 64
    steps_per_call: Annotated[int, Field(gt=0, le=4096)] | None = None
    remat: bool = False
    scan_layers: bool | Literal["auto"] = "auto"
    autotune: bool | Literal["auto"] = "auto"
    checkpoint_every: Count | None = None
    log_every: Count = 10


class LoraConfig(Section):
    """Low-rank adapters, with PEFT's names and defaults. Without a rank there are none."""

    rank: Annotated[int, Field(gt=0, le=4096)] | None = None
    alpha: Positive = 8.0
    dropout: Rate = 0.0


class DistillConfig(Section):
    """Training on the grades of another model. Without a teacher there is no distillation."""

    teacher: str | None = None
    rows: Annotated[int, Field(ge=0, lt=2**31)] = 50_000
    texts: str | None = None
    judges: Annotated[float, Field(ge=0, le=1)] = 0.0


class AdaptConfig(Section):
    """Masked-language-model training before fine-tuning. With 0 epochs the stage is skipped."""

    epochs: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    batch_size: Count = 32
    learning_rate: Positive = 5e-5
    mask_rate: Annotated[float, Field(gt=0, lt=1)] = 0.15


# A head that is fitted in closed form takes no gradient steps. It reads only these keys of `train`.
_WITHOUT_STEPS = {"precision", "devices", "parallel", "autotune", "seed"}


class Config(Section):
    """One model: its views, its encoder, its head, its loss, and how it is fitted."""

    model_config = ConfigDict(validate_default=True)

    description: str = ""
    data: DataConfig = DataConfig()
    views: ViewsConfig = ViewsConfig()
    encoder: SerializeAsAny[EncoderConfig] = EncoderConfig()
    head: SerializeAsAny[HeadConfig] = HeadConfig()
    kernel: KernelConfig = KernelConfig()
    adapt: AdaptConfig = AdaptConfig()
    lora: LoraConfig = LoraConfig()
    distill: DistillConfig = DistillConfig()
    train: TrainConfig = TrainConfig()
    loss: SerializeAsAny[LossConfig] = LossConfig()

    @property
    def encoder_type(self) -> Any:
        return ENCODERS[self.encoder.kind]

    @property
    def head_type(self) -> Any:
        return HEADS[self.head.kind]

    @property
    def loss_type(self) -> Any:
        return LOSSES[self.train.loss]

    @property
    def features(self) -> tuple[str, ...]:
        """The columns that `data.features` names, or none if the head does not read them."""
        return () if self.why_ignored("data.features") else self.data.features

    @property
    def _has_checkpoint(self) -> bool:
        return self.encoder_type.starts_from == "checkpoint"

    @property
    def finetunes(self) -> bool:
        """Whether a pretrained transformer is trained further."""
        return self._has_checkpoint and not self.encoder.frozen

    @property
    def cacheable(self) -> bool:
        """Whether the head reads only pooled vectors of an encoder that never changes."""
        pooled = self.head_type.reads_pooled and not self.views.joint
        return pooled and self.encoder.frozen and self._has_checkpoint

    def why_ignored(self, key: str) -> str | None:
        """The setting that makes a dotted key have no effect, or None if the key has one."""
        section, _, name = key.partition(".")
        if section == "adapt" and name != "epochs" and not self.adapt.epochs:
            return "adapt.epochs=0"
        if section == "lora" and name != "rank" and not self.lora.rank:
            return "lora.rank=null"
        if section == "distill" and name != "teacher" and not self.distill.teacher:
            return "distill.teacher=null"
        stepless = self.head_type.solved and not self.adapt.epochs
        if stepless and section in ("train", "loss") and name not in _WITHOUT_STEPS:
            return f"head.kind={self.head.kind}"
        for own, (setting, part) in self._parts().items():
            foreign = section == own and name not in part.Config.model_fields
            if foreign or {key, section} & set(part.ignores(self)):
                return setting
        return None

    def _parts(self) -> dict[str, tuple[str, Any]]:
        return {
            "head": (f"head.kind={self.head.kind}", self.head_type),
            "encoder": (f"encoder.kind={self.encoder.kind}", self.encoder_type),
            "loss": (f"train.loss={self.train.loss}", self.loss_type),
        }

    @field_validator("encoder", "head", "loss", mode="before")
    @classmethod
    def _with_the_parts_keys(cls, section: Any, info: ValidationInfo) -> Any:
        """Validate a section with the `Config` of the encoder, head or loss that it selects.

        Keys that belong to other parts are dropped, since a recipe may inherit them from a recipe
        with another head or encoder.
        """
        settings = dict(section) if isinstance(section, Mapping | Section) else {}
        if info.field_name == "loss":
            part = LOSSES[info.data.get("train", TrainConfig()).loss]
        elif info.field_name == "head":
            part = HEADS[settings.get("kind", HeadConfig().kind)]
        else:
            part = ENCODERS[settings.get("kind", EncoderConfig().kind)]
        return part.Config(**{k: v for k, v in settings.items() if k in part.Config.model_fields})

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        train, checkpoint = self.train, self._has_checkpoint
        views, texts = self.views, self.data.whole_texts
        needs_an_edit = "needs an edit, and the rows are whole texts"
        conflicts: dict[str, object] = {
            f"views.feature={views.feature} {needs_an_edit}. Set views.feature=edit": texts
            and views.feature != "edit",
            f"views.marked {needs_an_edit}": texts and views.marked,
            f"a field of views.template other than {HEADLINE} {needs_an_edit}": texts
            and any(field in views.template for field in FIELDS[1:]),
            "views.joint needs a transformer and views.feature=original": self.views.joint
            and not (checkpoint and self.views.feature == "original"),
            "views.feature=context hides the span, which views.template would show again": (
                self.views.feature == "context" and sum(map(self.views.template.count, FIELDS)) > 1
            ),
            "adapt.epochs needs a transformer": self.adapt.epochs > 0 and not checkpoint,
            "train.top_layers and train.layer_decay need a transformer that is not frozen": (
                (train.top_layers or train.layer_decay < 1) and not self.finetunes
            ),
            "lora.rank needs a transformer that is not frozen": self.lora.rank
            and not self.finetunes,
            "train.init_from needs a head that is trained by gradient": train.init_from
            and self.head_type.solved,
            "train.accumulation cannot exceed train.batch_size": train.accumulation
            > train.batch_size,
        }
        unfit_for_a_student = {
            f"head.kind={self.head.kind}": self.head_type.solved,
            "data.folds": self.data.folds,
            "data.refit": self.data.refit,
            "data.features": self.data.features,
            "train.source_offset": train.source_offset,
            f"train.loss={train.loss}": self.loss_type.needs_pairs or self.loss_type.needs_judges,
        }
        for setting, is_set in unfit_for_a_student.items():
            conflicts[f"distill.teacher cannot be used with {setting}"] = (
                is_set and self.distill.teacher
            )
        found = [message for _, part in self._parts().values() for message in part.conflicts(self)]
        found += [message for message, conflict in conflicts.items() if conflict]
        if found:
            raise ValueError(found[0])
        return self


DIFFERENT_READINGS = "An ensemble's members must have the same " + ", ".join(
    f"data.{key}" for key in READING_KEYS
)


class EnsembleConfig(Section):
    """Several models, each a run of its own, and how their grades are combined."""

    description: str = ""
    method: Literal["stack", "average"] = "stack"
    members: Annotated[
        dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Config], Field(min_length=1)
    ]

    @model_validator(mode="after")
    def _members_agree(self) -> Self:
        if len({member.data.reading for member in self.members.values()}) > 1:
            raise ValueError(DIFFERENT_READINGS)
        return self


Recipe = Config | EnsembleConfig  # A resolved recipe, in which every key has a value.


def models_of(recipe: Recipe) -> list[Config]:
    return [recipe] if isinstance(recipe, Config) else list(recipe.members.values())


def known_keys() -> dict[str, Any]:
    """The default of every dotted key of a model, including the keys of all registered parts."""
    sections = [(name, field.annotation) for name, field in Config.model_fields.items()][1:]
    sections.append(("data.columns", ColumnsConfig))
    for name, registry in ("encoder", ENCODERS), ("head", HEADS), ("loss", LOSSES):
        sections += [(name, part.Config) for part in registry.parts().values()]
    return {"description": ""} | {
        f"{name}.{key}": field.default
        for name, section in sections
        for key, field in section.model_fields.items()  # type: ignore[union-attr]
        if field.annotation is not ColumnsConfig
    }
