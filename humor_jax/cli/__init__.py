"""The `humor-jax` command. Each command imports what it needs, so that `--help` is instant."""

import sys
from typing import Annotated

import typer

from humor_jax.cli import (
    bench,
    distill,
    ensemble,
    evaluate,
    export,
    fetch,
    info,
    plan,
    predict,
    report,
    score,
    suggest,
    sweep,
    train,
)
from humor_jax.errors import HumorJaxError, Interrupted
from humor_jax.runtime import imports
from humor_jax.runtime.streams import flushing, guard_streams
from humor_jax.version import __version__

app = typer.Typer(
    help="Train and use models that rate how funny an edited headline or a joke is.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(train.recipes, train.train, evaluate.evaluate, predict.predict, score.score),
    *(export.export, sweep.sweep, ensemble.ensemble, report.report, bench.bench),
    *(distill.distill, suggest.suggest, plan.plan, fetch.fetch, info.info),
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"humor-jax {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version and exit."),
    ] = False,
    parts: Annotated[
        list[str] | None,
        typer.Option(
            "--import",
            metavar="FILE_OR_MODULE",
            help="Python code that registers your own encoders, heads or losses. Repeatable.",
        ),
    ] = None,
) -> None:
    if parts:
        imports.request(parts)


def main() -> None:
    """Run the command line. A user's mistake gives one message and exit status 2."""
    guard_streams()
    try:
        with flushing():
            app(prog_name="humor-jax")
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + stop.signal)
    except (HumorJaxError, OSError) as error:
        _end_job(error)
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except (Exception, SystemExit) as error:
        if not isinstance(error, SystemExit) or error.code:
            _end_job(error)
        raise


def _end_job(error: BaseException) -> None:
    """In a cluster, stop the other processes too, or they would wait for this one for ever."""
    # A process that never imported the module is in no cluster, and importing it would load JAX.
    if cluster := sys.modules.get("humor_jax.runtime.cluster"):
        cluster.end_job(error)
