"""The `humor-jax` command. Each command imports what it needs, so that `--help` is instant."""

import sys

import typer

from humor_jax.cli import analysis, scoring, training
from humor_jax.errors import HumorJaxError, Interrupted

app = typer.Typer(
    help="Rate how funny an edited news headline is.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(training.recipes, training.train, scoring.evaluate, scoring.predict, scoring.score),
    *(scoring.export, training.sweep, training.ensemble, analysis.report, analysis.bench),
    *(training.fetch, analysis.info),
):
    app.command()(command)


def _report_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    """After a failed checkpoint, each of its other writes complains that no one is waiting."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def main() -> None:
    sys.unraisablehook = _report_unraisable
    try:
        app(prog_name="humor-jax")
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + stop.signal)
    except (HumorJaxError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
