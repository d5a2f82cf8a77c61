"""What a recipe can say. docs/configuration.md describes every key."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Precision = Literal["auto", "float32", "bfloat16"]
View = Literal["edit", "original", "context"]
FocusVector = Literal["S_edit", "E_edit", "C_edit", "S_org", "E_org", "C_org"]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class DataConfig(Section):
    subtask: Literal[1, 2] = 1
    funlines: bool = False
    sample: bool = False
    limit: Count | None = None


class ViewsConfig(Section):
    feature: View = "context"
    marked: bool = False
    joint: bool = False

    @property
    def names(self) -> tuple[View, ...]:
        return ("edit",) if self.feature == "edit" else ("edit", self.feature)


class EncoderConfig(Section):
    kind: Literal["transformer", "cbow", "bilstm", "none"] = "transformer"
    name: str = "roberta-base"
    revision: str | None = None
    frozen: bool = False
    dropout: Rate | None = None
    hidden: Count = 300


class Band(Section):
    """The mean over some layers of a pooled vector. Depth runs from 0 (embeddings) to 1."""

    pool: Literal["span", "headline"]
    depth: tuple[Annotated[float, Field(ge=0, le=1)], Annotated[float, Field(ge=0, le=1)]]
    weight: Positive = 1.0

    @model_validator(mode="after")
    def _ascending(self) -> Self:
        if self.depth[0] > self.depth[1]:
            raise ValueError("depth must run from low to high")
        return self


class HeadConfig(Section):
    kind: Literal["contrast", "focus", "average", "kernel", "mean"] = "contrast"
    hidden: Count = 256
    dropout: Rate = 0.4
    vectors: Annotated[tuple[FocusVector, ...], Field(min_length=1)] = (
        "C_edit",
        "C_org",
        "S_edit",
        "E_edit",
    )
    bands: Annotated[tuple[Band, ...], Field(min_length=1)] = (
        Band(pool="span", depth=(0, 0.17)),
        Band(pool="span", depth=(0.33, 0.67)),
        Band(pool="span", depth=(0.75, 1)),
        Band(pool="headline", depth=(0.58, 1)),
    )


class KernelConfig(Section):
    widths: Annotated[tuple[Positive, ...], Field(min_length=1)] = (1.0, 2.0)
    ridges: Annotated[tuple[Positive, ...], Field(min_length=1)] = (0.7, 1.5)
    same_source: Annotated[float, Field(ge=1)] = 1.3
    exact_rows: Count = 20_000
    landmarks: Count = 8_000


class TrainConfig(Section):
    epochs: Count = 10
    batch_size: Count = 32
    accumulation: Count = 1
    learning_rate: Positive = 3e-4
    schedule: Literal["constant", "linear"] = "constant"
    warmup: Rate = 0.0
    clip_norm: Positive = 5.0
    l2: NonNegative = 0.0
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
    steps_per_call: Count | None = None
    remat: bool = False
    scan_layers: bool = False
    checkpoint_every: Count | None = None
    log_every: Count = 10


class AdaptConfig(Section):
    """Masked-language-model training before the fine-tune. No epochs means no such stage."""

    epochs: Annotated[int, Field(ge=0)] = 0
    batch_size: Count = 32
    learning_rate: Positive = 5e-5
    mask_rate: Annotated[float, Field(gt=0, lt=1)] = 0.15


class Config(Section):
    """One model: its views, its encoder, its head, and how it is fitted."""

    description: str = ""
    data: DataConfig = DataConfig()
    views: ViewsConfig = ViewsConfig()
    encoder: EncoderConfig = EncoderConfig()
    head: HeadConfig = HeadConfig()
    kernel: KernelConfig = KernelConfig()
    adapt: AdaptConfig = AdaptConfig()
    train: TrainConfig = TrainConfig()

    @property
    def cacheable(self) -> bool:
        """Whether the head reads only pooled vectors of a transformer that never changes."""
        pooled = self.head.kind in ("contrast", "kernel") and not self.views.joint
        return pooled and self.encoder.frozen and self.encoder.kind == "transformer"

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        views, encoder, head, train = self.views, self.encoder, self.head, self.train
        transformer = encoder.kind == "transformer"
        reads_original = head.kind == "focus" and any("org" in name for name in head.vectors)
        conflicts = {
            "head.kind=mean and encoder.kind=none go together": (head.kind == "mean")
            != (encoder.kind == "none"),
            "head.kind=kernel needs a transformer, encoder.frozen=true and views.joint=false": (
                head.kind == "kernel" and not self.cacheable
            ),
            "head.vectors reads the original, so views.feature must be original": reads_original
            and views.feature != "original",
            "views.joint needs a transformer and views.feature=original": views.joint
            and not (transformer and views.feature == "original"),
            "adapt.epochs needs a transformer": self.adapt.epochs > 0 and not transformer,
            "train.top_layers and train.layer_decay need a transformer that is not frozen": (
                (train.top_layers or train.layer_decay < 1) and (encoder.frozen or not transformer)
            ),
            "train.init_from needs a head that is trained by gradient": train.init_from
            and head.kind in ("kernel", "mean"),
            "train.accumulation cannot exceed train.batch_size": train.accumulation
            > train.batch_size,
        }
        for message, conflict in conflicts.items():
            if conflict:
                raise ValueError(message)
        return self


class EnsembleConfig(Section):
    """Several models, each a run of its own, and how their grades are combined."""

    description: str = ""
    method: Literal["stack", "average"] = "stack"
    members: Annotated[
        dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Config], Field(min_length=1)
    ]


Recipe = Config | EnsembleConfig
