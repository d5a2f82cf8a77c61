"""The `humor-jax` command. Each command imports what it needs, so that `--help` is instant."""

import logging
import sys

import typer

from humor_jax.cli import bench, ensemble, export, fetch, info, report, scoring, sweep, train
from humor_jax.errors import HumorJaxError, Interrupted

_STORAGE_LOGS = ("absl", "asyncio")

app = typer.Typer(
    help="Rate how funny an edited news headline is.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(train.recipes, train.train, scoring.evaluate, scoring.predict, scoring.score),
    *(export.export, sweep.sweep, ensemble.ensemble, report.report, bench.bench),
    *(fetch.fetch, info.info),
):
    app.command()(command)


def _report_storage_failures_once() -> None:
    """We explain a failed checkpoint in one line. Orbax's threads would add a traceback each."""

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = hook
    logging.root.addHandler(handler := logging.StreamHandler())
    handler.addFilter(lambda record: not (record.name in _STORAGE_LOGS and record.exc_info))


def main() -> None:
    _report_storage_failures_once()
    try:
        app(prog_name="humor-jax")
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + stop.signal)
    except (HumorJaxError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
