"""Showing the results of `bench` and `plan` as tables, sentences and a plot."""

import io
import math
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from humor_jax.analysis.tables import literal, markdown
from humor_jax.benchmark.cases import label

_TITLE = "humor-jax bench"
# Each column has a heading, the key of its figure, a factor for that figure, and a format.
_CASE_COLUMNS = (
    ("Time ratio", "time_ratio", 1, ",.2f"),
    ("Step ms", "step_seconds", 1e3, ",.1f"),
    ("IQR ms", "step_iqr_seconds", 1e3, ",.1f"),
    ("Rows/s", "rows_per_second", 1, ",.1f"),
    ("Tokens/s", "tokens_per_second", 1, ",.0f"),
    ("Real tokens", "packing_efficiency", 1, ".1%"),
    ("Utilisation", "utilisation", 1, ".0%"),
    ("Peak GB", "peak_memory_bytes", 1e-9, ".1f"),
    ("Compile s", "compile_seconds", 1, ".1f"),
)
_STAGE_COLUMNS = (
    ("Steps", "steps", 1, ",d"),
    ("Shapes", "shapes", 1, "d"),
    ("Real tokens", "real_tokens", 1, ".1%"),
    ("GFLOP", "flops", 1e-9, ",.1f"),
    ("Launches", "launches", 1, ",d"),
    ("GB moved", "bytes_moved", 1e-9, ",.2f"),
    ("MB exchanged", "bytes_exchanged", 1e-6, ",.0f"),
    ("Memory GB", "memory_bytes", 1e-9, ",.2f"),
    ("Compile s", "compile_seconds", 1, ".1f"),
    ("Estimated s", "estimated_seconds", 1, ",.1f"),
)
_GROUP_COLUMNS = (("Cells", "cells", 1, ",d"), *_STAGE_COLUMNS[-3:])


def plan(figures: dict[str, Any]) -> str:
    seconds, needed = figures["estimated_seconds"], figures["memory_bytes"] / 1e9
    remedy = "" if figures["fits"] else " Raise train.accumulation, or set train.remat=true."
    return (
        f"The plan is for {figures['devices']}. FLOPs, launches and bytes are for one step on one "
        "device, and compile times are for one shape.\n\n"
        f"{_table('Stage', figures['stages'], _STAGE_COLUMNS)}\n"
        f"It {'fits' if figures['fits'] else 'does not fit'}: it needs about {needed:.1f} GB of "
        f"the {figures['device_memory_bytes'] / 1e9:.1f} GB that it may use on a device.{remedy}\n"
        f"The whole run takes {timedelta(seconds=round(seconds))} from empty caches, "
        f"{figures['compile_seconds']:.0f} s of it compiling. That is an estimate, not a timing.\n"
        f"What limits it: {figures['limit']}."
    )


def grid_plan(figures: dict[str, Any]) -> str:
    seconds, sizes = figures["estimated_seconds"], figures["disk_bytes"]
    workers, shared = _count(figures["workers"], "worker"), figures["shared_cells"]
    repeats = f" Sharing cells between grids saves {_count(shared, 'run')}." if shared else ""
    return (
        f"The sweep has {_count(figures['cells'], 'cell')} and "
        f"{_count(figures['step_programs'], 'step program')}.{repeats} The cells of each line "
        f"share their programs. The plan is for {workers}, each on {figures['devices']}.\n\n"
        f"{_table('First cell', figures['groups'], _GROUP_COLUMNS)}\n"
        f"{'Every cell fits' if figures['fits'] else 'Not every cell fits'} in a device's memory.\n"
        f"The sweep takes {timedelta(seconds=round(seconds))} from empty caches. That is "
        f"{figures['device_seconds'] / 3600:,.2f} device-hours, of which "
        f"{figures['compile_seconds'] / 3600:,.2f} are compiling.\n"
        "This is an estimate of the devices' work, not a timing. It leaves out starting, saving "
        "and scoring on test.\n"
        f"On disk it needs about {sizes['all'] / 1e9:,.1f} GB, or "
        f"{sizes['selected'] / 1e9:,.1f} GB with --keep selected."
    )


def table(report: dict[str, Any]) -> str:
    """The timings as a table, followed by sentences that compare compiled with eager."""
    cases = report["cases"]
    first, ceilings = cases[0], report["ceiling_flops"]
    work = "scoring pass" if first["scoring"] else f"training step on {first['batch_size']} rows"
    rates = " and ".join(f"{rate / 1e9:,.0f} GFLOP/s in {name}" for name, rate in ceilings.items())
    lines = [
        case
        | {"name": label(case["name"]), "time_ratio": _time_ratio(case, cases)}
        | {"compile_seconds": _compile_seconds(case) if case["compiled"] else None}
        for case in cases
    ]
    # The order is reversed so that the output ends with the main comparison, not that of scoring.
    verdicts = [_verdict(case, cases) for case in reversed(cases) if not case["compiled"]]
    return (
        f"This is a {first['precision']} {work} of {first['recipe']}, with {report['encoder']}, "
        f"on {report['hardware']}.\n"
        "The time ratio is a case's time for each row over the compiled case's. Utilisation is "
        f"measured against {rates}.\n\n"
        f"{_table('Case', lines, _CASE_COLUMNS)}\n" + "\n".join(verdicts)
    )


def plot(report: dict[str, Any], kind: str) -> bytes:
    from matplotlib.figure import Figure

    groups: Sequence[tuple[str, list[Any]]] = [
        (title, cases)
        for title, scoring in (("Training", False), ("Scoring", True))
        if (cases := [case for case in report["cases"] if case["scoring"] == scoring])
    ]
    figure = Figure(figsize=(7, 1.6 + 0.35 * len(report["cases"])), layout="constrained")
    heights = [len(cases) for _, cases in groups]
    grid = figure.subplots(len(groups), squeeze=False, height_ratios=heights)
    for axes, (title, cases) in zip(grid[:, 0], groups, strict=True):
        bars = axes.barh([label(c["name"]) for c in cases], [c["rows_per_second"] for c in cases])
        axes.bar_label(bars, fmt="{:,.1f}", padding=3)
        axes.set(xlabel=f"{title}, rows/s", xmargin=0.12)
        axes.invert_yaxis()
    figure.suptitle(f"{report['encoder']} on {report['hardware']}")
    content = io.BytesIO()
    figure.savefig(content, format=kind, metadata={"Title": _TITLE})
    return content.getvalue()


def is_plot(path: Path) -> bool:
    """Whether `plot` drew this file, which may then be replaced."""
    with path.open("rb") as file:
        return _TITLE.encode() in file.read(4096)


def _compiled_twin(case: dict[str, Any], cases: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The compiled case that does the same kind of work, training or scoring."""
    return next(own for own in cases if own["compiled"] and own["scoring"] == case["scoring"])


def _time_ratio(case: dict[str, Any], cases: Sequence[dict[str, Any]]) -> float:
    twin = _compiled_twin(case, cases)
    ratio = case["step_seconds"] / twin["step_seconds"]
    return ratio if case["scoring"] else ratio * twin["batch_size"] / case["batch_size"]


def _compile_seconds(case: dict[str, Any]) -> float:
    return case["compile_cold_seconds"] * case["shapes"]


def _verdict(eager: dict[str, Any], cases: Sequence[dict[str, Any]]) -> str:
    compiled = _compiled_twin(eager, cases)
    subject, unit = ("Compiled scoring", "pass") if eager["scoring"] else ("Compiled", "step")
    speed = f"{subject} is {_time_ratio(eager, cases):,.1f}x as fast as eager"
    seconds, steps = _compile_seconds(compiled), compiled["break_even_steps"]
    cost = f"its {seconds:.{0 if seconds >= 1 else 1}f} s of compiling"
    if steps is None:
        return f"{speed}, so it never repays {cost}."
    return f"{speed}, and repays {cost} after {_count(math.ceil(steps), unit)}."


def _count(number: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def _table(heading: str, rows: Sequence[dict[str, Any]], columns: Sequence[tuple]) -> str:
    """A Markdown table of the rows' figures, without the columns that no row fills."""
    columns = [own for own in columns if any(row.get(own[1]) is not None for row in rows)]
    cells = [
        [literal(row["name"])]
        + [
            "" if row.get(key) is None else format(row[key] * factor, form)
            for _, key, factor, form in columns
        ]
        for row in rows
    ]
    return markdown([heading, *(column[0] for column in columns)], cells)
