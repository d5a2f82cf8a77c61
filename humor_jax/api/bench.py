"""`bench`: time a recipe's training step or scoring pass."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from humor_jax.benchmark import suite, synthetic
from humor_jax.benchmark.cases import Case, parse_comparisons, vary
from humor_jax.config.recipes import load_recipe
from humor_jax.errors import HumorJaxError


def bench(
    recipe: str,
    overrides: Mapping[str, Any],
    *,
    data: str | None = None,
    random: bool = False,
    compare: str = "eager",
    batch_sizes: Sequence[int] | None = None,
    devices: Sequence[int] | None = None,
    steps: int = 5,
    profile: str | None = None,
) -> dict[str, Any]:
    """Describe the machine, then time the recipe as `train` runs it and in each compared case."""
    comparisons = parse_comparisons(compare)
    if random and data:
        raise HumorJaxError("--random makes its own rows, so it takes no --data.")
    load_recipe(recipe, overrides)  # This warns of overrides that the recipe ignores.
    reference = Case(recipe, dict(overrides), data, steps, profile=profile)
    config = reference.config()
    label = config.encoder.name
    if random:
        encoder = {"encoder.name": str(synthetic.random_encoder(label))}
        reference = replace(
            reference, settings=reference.settings | encoder, data=str(synthetic.random_data())
        )
        label += " (random weights)"

    machine = suite.describe_machine()
    cpu, train = machine["platform"] == "cpu", config.train
    reference = replace(reference, scoring=config.head_type.solved, rows=256 if cpu else None)
    reference = reference.with_train(
        precision=machine["precision"] if train.precision == "auto" else train.precision,
        devices=train.devices or 1,
    )
    batch_sizes = batch_sizes or [8 if cpu else 512]
    devices = devices or [2 if cpu else machine["devices"]]
    cases = suite.run_cases(vary(reference, comparisons, batch_sizes, devices), machine)
    return {"format": 1, "encoder": label, **machine, "cases": cases}
