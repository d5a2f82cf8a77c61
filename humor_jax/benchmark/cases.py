"""What can be timed: one reference case, and cases that each differ from it in one way."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from humor_jax.config.recipes import resolve
from humor_jax.config.schema import Config
from humor_jax.errors import HumorJaxError, suggestion

_USUAL = ("eager", "padded", "precision", "pmap", "batch", "devices", "scoring")
_KNOWN = (*_USUAL, "scan", "remat", "none")
_TRAIN_KEYS = ("precision", "parallel", "batch_size", "devices", "scan_layers", "remat")

DEFAULT_RECIPE = "duluth-roberta-finetune"


@dataclass(frozen=True)
class Case:
    encoder: str
    data: str | None
    precision: str
    steps: int = 5  # Timings taken after the warm-up.
    name: str = "reference"
    scoring: bool = False
    compiled: bool = True
    packed: bool = True
    parallel: str = "shard_map"
    batch_size: int = 32
    devices: int = 1
    scan_layers: bool | str = False
    remat: bool = False
    rows: int | None = None  # How many dev rows are scored; all of them if None.
    profile: str | None = None
    in_turn: bool = False  # Others compile meanwhile, so that is not timed.
    recipe: str = DEFAULT_RECIPE
    settings: dict[str, Any] = field(default_factory=dict)  # Overrides of its other keys.

    def like(self, config: Config) -> Self:
        """As `train` would run `config`, on one device unless it says otherwise."""
        own = {key: getattr(config.train, key) for key in _TRAIN_KEYS}
        own |= {"precision": self.precision, "devices": config.train.devices or 1}
        return replace(self, scoring=config.head_type.solved, packed=config.train.packing, **own)

    def config(self) -> Config:
        overrides = {**self.settings, "encoder.name": self.encoder, "train.packing": self.packed}
        overrides |= {f"train.{key}": getattr(self, key) for key in _TRAIN_KEYS}
        if self.scoring and self.recipe == DEFAULT_RECIPE:  # Its edits share their contexts.
            overrides.setdefault("views.feature", "context")
        if not self.compiled:
            overrides["train.steps_per_call"] = 1
        config, _ = resolve(self.recipe, overrides)
        assert isinstance(config, Config)
        return config


def parse_comparisons(text: str | None) -> list[str]:
    names = _USUAL if text is None else [name.strip() for name in text.split(",")]
    for name in names:
        if name not in _KNOWN:
            raise HumorJaxError(f"No comparison is named {name}.{suggestion(name, _KNOWN)}")
    return [name for name in names if name != "none"]


def vary(
    reference: Case, comparisons: Sequence[str], batch_sizes: Sequence[int], devices: Sequence[int]
) -> list[Case]:
    other = "float32" if reference.precision == "bfloat16" else "bfloat16"
    changes: dict[str, dict[str, dict[str, Any]]] = {
        "eager": {"eager": {"compiled": False}},
        "padded": {"padded": {"packed": False}},
        "precision": {other: {"precision": other}},
        "pmap": {"pmap": {"parallel": "pmap"}},
        "batch": {f"batch {size}": {"batch_size": size} for size in batch_sizes},
        "devices": {f"{count} devices": {"devices": count} for count in devices},
        "scoring": {
            "scoring": {"scoring": True},
            "scoring, eager": {"scoring": True, "compiled": False},
        },
        "scan": {"scanned layers": {"scan_layers": True}},
        "remat": {"remat": {"remat": True}},
    }
    if reference.scoring:  # Its head takes no steps.
        changes = {name: changes[name] for name in ("eager", "precision", "devices")}
    cases = [reference]
    for comparison in comparisons:
        cases += [
            replace(reference, name=name, profile=None, **change)
            for name, change in changes.get(comparison, {}).items()
            if replace(reference, **change) != reference
        ]
    return cases
