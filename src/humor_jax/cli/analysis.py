"""Commands that measure: models, speed and the machine."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from humor_jax.cli.options import (
    AsJson,
    Data,
    Force,
    ModelsArgument,
    Precision,
    Split,
    guard_output,
    open_model,
    source_for,
)
from humor_jax.errors import HumorJaxError


def report(
    models: ModelsArgument,
    out: Annotated[Path, typer.Option("-o", "--out", help="The HTML file.")] = Path("report.html"),
    data: Data = None,
    split: Split = "dev",
    precision: Precision = "float32",
    force: Force = False,
) -> None:
    """Write one self-contained HTML page that describes and compares models."""
    from humor_jax.analysis.report import is_report, render
    from humor_jax.data.splits import evaluation_rows
    from humor_jax.files import write_text
    from humor_jax.storage.stored import distinct_names

    guard_output(out, force, is_report)
    stored = dict(zip(distinct_names(models), map(open_model, models), strict=True))
    tables = evaluation_rows(source_for(next(iter(stored.values())), data), split)
    write_text(out, render(stored, tables, split, precision))
    print(out)


def bench(
    encoder: Annotated[
        str | None, typer.Option(help="[default: roberta-base; on a CPU, all-MiniLM-L6-v2]")
    ] = None,
    random: Annotated[
        bool | None,
        typer.Option(
            "--random/--real",
            help="Random weights and rows of the real shapes, which need no network. "
            "[default: random, unless --data is given]",
        ),
    ] = None,
    data: Data = None,
    compare: Annotated[
        str | None,
        typer.Option(
            help="Any of eager,padded,precision,pmap,batch,devices,scoring,scan,remat; or none. "
            "[default: all but scan and remat]"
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
    from humor_jax.benchmark.cases import Case, parse_comparisons, vary
    from humor_jax.files import write_bytes

    comparisons = parse_comparisons(compare)
    if plot:
        if plot.suffix not in (".png", ".svg"):
            raise HumorJaxError(f"--plot takes a .png or .svg file, not {plot}.")
        guard_output(plot, force, display.is_plot)
    machine = suite.describe_machine()
    cpu = machine["platform"] == "cpu"
    name = label = encoder or ("all-MiniLM-L6-v2" if cpu else "roberta-base")
    if random or (random is None and data is None):
        if data:
            raise HumorJaxError("--random makes its own rows, so it takes no --data.")
        name, data = str(synthetic.random_encoder(name)), str(synthetic.random_data())
        label += " (random weights)"
    if precision == "auto":
        precision = "float32" if cpu else "bfloat16"
    trace = str(profile) if profile else None
    reference = Case(name, data, precision, steps, rows=256 if cpu else None, profile=trace)
    sizes, counts = batch_size or [8 if cpu else 512], devices or [2 if cpu else machine["devices"]]
    cases = suite.run_cases(vary(reference, comparisons, sizes, counts), machine)
    results = {"format": 1, "encoder": label, **machine, "cases": cases}
    print(json.dumps(results) if as_json else display.table(results).rstrip())
    if plot:
        write_bytes(plot, display.plot(results, plot.suffix[1:]))


def info() -> None:
    """Print the devices, the library versions and the size of the cache."""
    import jax

    from humor_jax import runtime
    from humor_jax.files import cache_folder

    runtime.prepare()
    runtime.warn_of_idle_gpu()
    print(f"{'hardware':<18}{runtime.hardware()}")
    print(f"{'devices':<18}{', '.join(map(str, jax.devices()))}")
    for name, version in runtime.versions().items():
        print(f"{name:<18}{version}")
    sizes = {
        part.name: sum(path.stat().st_size for path in part.rglob("*") if path.is_file())
        for part in sorted(cache_folder().glob("*/"))
    }
    print(f"{'cache':<18}{sum(sizes.values()) / 1e6:,.1f} MB in {cache_folder()}")
    for name, size in sizes.items():
        print(f"  {name:<16}{size / 1e6:,.1f} MB")
