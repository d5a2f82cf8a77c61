"""The `bench` command."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from humor_jax.cli.options import AsJson, Data, Force, Overrides, guard_output
from humor_jax.errors import HumorJaxError


def bench(
    recipe: Annotated[
        str, typer.Argument(metavar="[RECIPE]", help="A packaged recipe or a YAML file.")
    ] = "quickstart",
    overrides: Overrides = None,
    random: Annotated[
        bool,
        typer.Option(
            "--random/--real",
            help="Random weights and rows of the real shapes, which need no network.",
        ),
    ] = False,
    data: Data = None,
    compare: Annotated[
        str,
        typer.Option(
            help="Any of eager,padded,precision,pmap,batch,devices,scoring,scan,remat; all; none."
        ),
    ] = "eager",
    batch_size: Annotated[
        list[int] | None,
        typer.Option(min=1, help="For --compare batch. [default: 8; accelerators, 512]"),
    ] = None,
    devices: Annotated[
        list[int] | None,
        typer.Option(min=1, help="For --compare devices. [default: all; on a CPU, 2]"),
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
    """Time a recipe's training step or scoring path: compiled against eager, and more."""
    from humor_jax.api.bench import bench
    from humor_jax.benchmark import display
    from humor_jax.config.recipes import parse_overrides
    from humor_jax.files import write_bytes

    if plot:
        if plot.suffix not in (".png", ".svg"):
            raise HumorJaxError(f"--plot takes a .png or .svg file, not {plot}.")
        guard_output(plot, force, display.is_plot)
    settings = parse_overrides(overrides or [])
    if precision != "auto":
        settings["train.precision"] = precision
    results = bench(
        recipe,
        settings,
        data=data,
        random=random,
        compare=compare,
        batch_sizes=batch_size,
        devices=devices,
        steps=steps,
        profile=str(profile) if profile else None,
    )
    print(json.dumps(results) if as_json else display.table(results).rstrip())
    if plot:
        write_bytes(plot, display.plot(results, plot.suffix[1:]))
