"""Benchmark results as a table and as a plot."""

import io
from collections.abc import Sequence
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


def table(report: dict[str, Any]) -> str:
    ceilings = ", ".join(f"{k} {v / 1e9:,.0f}" for k, v in report["ceiling_flops"].items())
    rows = [
        [case["name"]]
        + ["" if case.get(k) is None else format(case[k] * s, f) for _, k, s, f in _COLUMNS]
        for case in report["cases"]
    ]
    reference = report["cases"][0]
    return (
        f"{report['encoder']} on {report['hardware']}. Ceilings in GFLOP/s: {ceilings}.\n"
        f"The reference is a compiled, packed {reference['precision']} fine-tuning step on "
        f"{reference['batch_size']} rows.\n\n"
        + markdown(["Case", *(column[0] for column in _COLUMNS)], rows)
    )


def plot(report: dict[str, Any], kind: str) -> bytes:
    from matplotlib.figure import Figure

    groups: Sequence[tuple[str, list[Any]]] = [
        (title, cases)
        for title, scoring in (("Fine-tuning", False), ("Scoring", True))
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
