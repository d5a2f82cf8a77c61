"""The cases that `bench` times.

The reference is the recipe's compiled step, and every other case differs from it in one way.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from humor_jax.config.recipes import resolve
from humor_jax.config.schema import Config
from humor_jax.errors import HumorJaxError, suggestion

# The labels that tables and plots show for some cases. The JSON keeps the names on the left.
_LABELS = {
    "reference": "compiled",
    "eager": "eager (JAX, op by op)",
    "scoring": "scoring, compiled",
    "scoring, eager": "scoring, eager (JAX, op by op)",
}
COMPARISONS = (
    "eager",
    "padded",
    "precision",
    "pmap",
    "batch",
    "devices",
    "scoring",
    "scan",
    "remat",
)


@dataclass(frozen=True)
class Case:
    recipe: str
    settings: dict[str, Any] = field(default_factory=dict)  # Overrides of the recipe's keys.
    data: str | None = None
    steps: int = 5  # How many timings are taken after the warm-up.
    name: str = "reference"
    scoring: bool = False  # Whether a scoring pass is timed, and not a training step.
    compiled: bool = True
    rows: int | None = None  # How many dev rows are scored. None means all of them.
    profile: str | None = None  # The folder for a JAX trace.

    def with_train(self, **keys: Any) -> Self:
        """The same case with other values for these keys of the `train` section."""
        changes = {f"train.{key}": value for key, value in keys.items()}
        return replace(self, settings=self.settings | changes)

    def config(self) -> Config:
        case = self if self.compiled else self.with_train(steps_per_call=1)
        config, _ = resolve(self.recipe, case.settings)
        if not isinstance(config, Config):
            raise HumorJaxError(
                f"{self.recipe} is an ensemble. bench times one model, but plan can estimate it."
            )
        return config


def label(name: str) -> str:
    """The name by which a case is shown to people."""
    return _LABELS.get(name, name)


def parse_comparisons(text: str) -> list[str]:
    names, known = [name.strip() for name in text.split(",")], (*COMPARISONS, "all", "none")
    for name in names:
        if name not in known:
            raise HumorJaxError(f"No comparison is named {name}.{suggestion(name, known)}")
    return list(COMPARISONS) if "all" in names else [name for name in names if name != "none"]


def vary(
    reference: Case, comparisons: Sequence[str], batch_sizes: Sequence[int], devices: Sequence[int]
) -> list[Case]:
    """Return the reference and the cases of each comparison, without any that equal it."""
    config, changed = reference.config(), reference.with_train
    other = "float32" if config.train.precision == "bfloat16" else "bfloat16"
    choices = {
        "eager": {"eager": replace(reference, compiled=False)},
        "padded": {"padded": changed(packing=False)},
        "precision": {other: changed(precision=other)},
        "pmap": {"pmap": changed(parallel="pmap")},
        "batch": {f"batch {size}": changed(batch_size=size) for size in batch_sizes},
        "devices": {f"{count} devices": changed(devices=count) for count in devices},
        "scoring": {
            "scoring": replace(reference, scoring=True),
            "scoring, eager": replace(reference, scoring=True, compiled=False),
        },
        "scan": {
            "scanned layers": changed(scan_layers=True),
            "unrolled layers": changed(scan_layers=False),
        },
        "remat": {"remat": changed(remat=True)},
    }
    if reference.scoring:  # The head is fitted in closed form, so there is no training step.
        choices = {name: choices[name] for name in ("eager", "precision", "devices")}
    return [reference] + [
        replace(case, name=name, profile=None)
        for comparison in comparisons
        for name, case in choices.get(comparison, {}).items()
        if (case.config(), case.scoring, case.compiled) != (config, reference.scoring, True)
    ]
