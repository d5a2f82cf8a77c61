"""Timings and plans as tables, and timings as a plot."""

import io
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from humor_jax.analysis.tables import markdown

_TITLE = "humor-jax bench"
# Heading, key, scale and format.
_COLUMNS = (
    ("Step ms", "step_seconds", 1e3, ",.1f"),
    ("IQR ms", "step_iqr_seconds", 1e3, ",.1f"),
    ("Rows/s", "rows_per_second", 1, ",.1f"),
    ("Tokens/s", "tokens_per_second", 1, ",.0f"),
    ("Real", "packing_efficiency", 1, ".1%"),
    ("Utilisation", "utilisation", 1, ".0%"),
    ("Peak GB", "peak_memory_bytes", 1e-9, ".1f"),
    ("Shapes", "shapes", 1, "d"),
    ("Cold s", "compile_cold_seconds", 1, ".1f"),
    ("Cached s", "compile_cached_seconds", 1, ".1f"),
    ("Break-even", "break_even_steps", 1, ",.0f"),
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
        f"On {figures['devices']}. FLOPs, launches and bytes are for one step on one device, "
        "and compile times for one shape.\n\n"
        f"{_table('Stage', figures['stages'], _STAGE_COLUMNS)}\n"
        f"It {'fits' if figures['fits'] else 'does not fit'}: about {needed:.1f} GB of a device's "
        f"{figures['device_memory_bytes'] / 1e9:.0f} GB.{remedy}\n"
        f"The whole run takes {timedelta(seconds=round(seconds))} from empty caches, "
        f"{figures['compile_seconds']:.0f} s of it compiling. That is an estimate, not a timing.\n"
        f"What limits it: {figures['limit']}."
    )


def grid_plan(figures: dict[str, Any]) -> str:
    seconds, sizes = figures["estimated_seconds"], figures["disk_bytes"]
    return (
        f"{figures['cells']:,} cells, in {len(figures['groups'])} groups that share their "
        f"programs, on {figures['workers']} of: {figures['devices']}.\n\n"
        f"{_table('First cell', figures['groups'], _GROUP_COLUMNS)}\n"
        f"{'Every cell fits' if figures['fits'] else 'Not every cell fits'} in a device's memory.\n"
        f"The sweep takes {timedelta(seconds=round(seconds))} from empty caches, "
        f"{figures['compile_seconds']:.0f} s of it compiling. That is an estimate of the devices' "
        "work, not a timing.\n"
        f"On disk it needs about {sizes['all'] / 1e9:,.1f} GB, or "
        f"{sizes['selected'] / 1e9:,.1f} GB with --keep selected."
    )


def _table(heading: str, rows: Sequence[dict[str, Any]], columns: Sequence[tuple]) -> str:
    cells = [
        [row["name"]]
        + ["" if row.get(k) is None else format(row[k] * s, f) for _, k, s, f in columns]
        for row in rows
    ]
    return markdown([heading, *(column[0] for column in columns)], cells)


def table(report: dict[str, Any]) -> str:
    ceilings = ", ".join(f"{k} {v / 1e9:,.0f}" for k, v in report["ceiling_flops"].items())
    first = report["cases"][0]
    work = "scoring pass" if first["scoring"] else f"step on {first['batch_size']} rows"
    return (
        f"{report['encoder']} on {report['hardware']}. Ceilings in GFLOP/s: {ceilings}.\n"
        f"The reference is a compiled {first['precision']} {work} of {first['recipe']}.\n\n"
        + _table("Case", report["cases"], _COLUMNS)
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
        bars = axes.barh([c["name"] for c in cases], [c["rows_per_second"] for c in cases])
        axes.bar_label(bars, fmt="{:,.1f}", padding=3)
        axes.set(xlabel=f"{title}, rows/s", xmargin=0.12)
        axes.invert_yaxis()
    figure.suptitle(f"{report['encoder']} on {report['hardware']}")
    content = io.BytesIO()
    figure.savefig(content, format=kind, metadata={"Title": _TITLE})
    return content.getvalue()


def is_plot(path: Path) -> bool:
    with path.open("rb") as file:
        return _TITLE.encode() in file.read(4096)
