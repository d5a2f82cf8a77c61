"""The `bench` command."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from humor_jax.cli.options import (
    AsJson,
    Data,
    Force,
    Overrides,
    guard_output,
)
from humor_jax.errors import HumorJaxError


def bench(
    recipe: Annotated[
        str | None,
        typer.Argument(metavar="[RECIPE]", help="Time its own step, on its own encoder and data."),
    ] = None,
    overrides: Overrides = None,
    encoder: Annotated[
        str | None, typer.Option(help="[default: roberta-base; on a CPU, all-MiniLM-L6-v2]")
    ] = None,
    random: Annotated[
        bool | None,
        typer.Option(
            "--random/--real",
            help="Random weights and rows of the real shapes, which need no network. "
            "[default: random, unless RECIPE or --data is given]",
        ),
    ] = None,
    data: Data = None,
    compare: Annotated[
        str | None,
        typer.Option(
            help="Any of eager,padded,precision,pmap,batch,devices,scoring,scan,remat; or none. "
            "[default: all but scan and remat; for a RECIPE, eager]"
        ),
    ] = None,
    batch_size: Annotated[
        list[int] | None, typer.Option(min=1, help="Beside 32. [default: 8; accelerators, 512]")
    ] = None,
    devices: Annotated[
        list[int] | None, typer.Option(min=1, help="Beside 1. [default: all; on a CPU, 2]")
    ] = None,
    precision: Annotated[Literal["auto", "float32", "bfloat16"], typer.Option()] = "auto",
    steps: Annotated[int, typer.Option(min=1, help="Timings after the warm-up.")] = 5,
    plot: Annotated[Path | None, typer.Option(help="Draw rows/s into a .png or .svg.")] = None,
    profile: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a JAX trace of the reference.")
    ] = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Time the training step and the scoring path: compiled against eager, and more."""
    from humor_jax.benchmark import display, suite, synthetic
    from humor_jax.benchmark.cases import DEFAULT_RECIPE, Case, parse_comparisons, vary
    from humor_jax.config.recipes import load_recipe, parse_overrides
    from humor_jax.config.schema import Config
    from humor_jax.files import write_bytes

    comparisons = parse_comparisons("eager" if recipe and compare is None else compare)
    settings = parse_overrides(overrides or [])
    config = load_recipe(recipe or DEFAULT_RECIPE, settings)
    if not isinstance(config, Config):
        raise HumorJaxError(f"{recipe} is an ensemble. bench times one model; plan takes them all.")
    if plot:
        if plot.suffix not in (".png", ".svg"):
            raise HumorJaxError(f"--plot takes a .png or .svg file, not {plot}.")
        guard_output(plot, force, display.is_plot)
    machine = suite.describe_machine()
    cpu = machine["platform"] == "cpu"
    usual = config.encoder.name if recipe or "encoder.name" in settings else None
    name = label = encoder or usual or ("all-MiniLM-L6-v2" if cpu else "roberta-base")
    if random or (random is None and data is None and usual is None):
        if data:
            raise HumorJaxError("--random makes its own rows, so it takes no --data.")
        name, data = str(synthetic.random_encoder(name)), str(synthetic.random_data())
        label += " (random weights)"
    chosen = next((p for p in (precision, config.train.precision) if p != "auto"), None)
    reference = Case(
        name,
        data,
        chosen or machine["precision"],
        steps,
        rows=256 if cpu else None,
        profile=str(profile) if profile else None,
        recipe=recipe or DEFAULT_RECIPE,
        settings=settings,
    ).like(config)
    if not recipe and "train.scan_layers" not in settings:
        reference = replace(reference, scan_layers=False)
    sizes, counts = batch_size or [8 if cpu else 512], devices or [2 if cpu else machine["devices"]]
    cases = suite.run_cases(vary(reference, comparisons, sizes, counts), machine)
    results = {"format": 1, "encoder": label, **machine, "cases": cases}
    print(json.dumps(results) if as_json else display.table(results).rstrip())
    if plot:
        write_bytes(plot, display.plot(results, plot.suffix[1:]))
