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
            help="Use random weights and rows of the real sizes, which need no network.",
        ),
    ] = False,
    data: Data = None,
    compare: Annotated[
        str,
        typer.Option(
            help="The cases to time beside the compiled step: all, none, or a list from "
            "eager,padded,precision,pmap,batch,devices,scoring,scan,remat."
        ),
    ] = "eager",
    batch_size: Annotated[
        list[int] | None,
        typer.Option(min=1, help="A size for --compare batch. [default: 512, or 8 on a CPU]"),
    ] = None,
    devices: Annotated[
        list[int] | None,
        typer.Option(min=1, help="A count for --compare devices. [default: all, or 2 on a CPU]"),
    ] = None,
    precision: Annotated[Literal["auto", "float32", "bfloat16"], typer.Option()] = "auto",
    steps: Annotated[int, typer.Option(min=1, help="How many timings to take after warm-up.")] = 5,
    plot: Annotated[Path | None, typer.Option(help="Plot rows a second in a .png or .svg.")] = None,
    profile: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a JAX trace of the compiled case.")
    ] = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Time a recipe's compiled training step or scoring pass against eager JAX and other cases."""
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
