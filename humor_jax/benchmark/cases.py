"""What can be timed: one reference case, and cases that each differ from it in one way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from humor_jax.config.recipes import load_recipe
from humor_jax.config.schema import Config
from humor_jax.errors import HumorJaxError, suggestion

_USUAL = ("eager", "padded", "precision", "pmap", "batch", "devices", "scoring")
_KNOWN = (*_USUAL, "scan", "remat", "none")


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
    scan_layers: bool = False
    remat: bool = False
    rows: int | None = None  # How many dev rows are scored; all of them if None.
    profile: str | None = None

    def config(self) -> Config:
        """Duluth's fine-tune on two views; for scoring, its edit and context."""
        overrides: dict[str, Any] = {
            "encoder.name": self.encoder,
            "views.feature": "context" if self.scoring else "original",
            "train.packing": self.packed,
            "train.steps_per_call": None if self.compiled else 1,
        }
        for key in "precision", "parallel", "batch_size", "devices", "scan_layers", "remat":
            overrides[f"train.{key}"] = getattr(self, key)
        config = load_recipe("duluth-roberta-finetune", overrides)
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
    cases = [reference]
    for comparison in comparisons:
        cases += [
            replace(reference, name=name, profile=None, **change)
            for name, change in changes[comparison].items()
            if replace(reference, **change) != reference
        ]
    return cases
