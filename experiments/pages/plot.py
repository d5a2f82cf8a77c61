"""The plot of each result's test RMSE against its training time."""

from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from humor_jax.analysis.published import PAPERS_BEST, RECORD

# The places where a label may go, best first. Each is an offset from the point, and a side.
_PLACES = [((6 * side, rise), side) for rise in (0, 7, -7, 12, -12) for side in (1, -1)]


def draw(results):
    figure = Figure(figsize=(8, 7), layout="constrained")
    axes, trained = figure.subplots(), {n: s for n, s in results.items() if n != "baseline"}
    points = {name: (s["wall_seconds"] / 60, s["test"]["rmse"]) for name, s in trained.items()}
    for machine in sorted({summary["hardware"] for summary in trained.values()}):
        own = [points[name] for name in trained if trained[name]["hardware"] == machine]
        axes.scatter(*zip(*own, strict=True), label=machine)
    for level, style, name in (
        (results["baseline"]["test"]["rmse"], ":", "the baseline"),
        (PAPERS_BEST[0], "--", "the papers' best"),
        (RECORD[0], "-.", "the record"),
    ):
        axes.axhline(level, color="0.6", linestyle=style, linewidth=1, label=name, zorder=0)
    axes.set(xscale="log", xlabel="Minutes of training", ylabel="Test RMSE", xmargin=0.25)
    figure.legend(frameon=False, fontsize=8, loc="outside lower center", ncols=2)
    figure.draw_without_rendering()
    label(axes, points)
    return figure


def label(axes, points):
    """Label the points from right to left, each in the first place where it covers nothing."""
    taken = [Bbox([at, at]).padded(4) for at in axes.transData.transform(list(points.values()))]
    for name, point in sorted(points.items(), key=lambda item: item[1], reverse=True):
        text = axes.annotate(name, point, (0, 0), textcoords="offset points", va="center", size=8)
        for offset, side in _PLACES:
            text.set(position=offset, ha="left" if side > 0 else "right")
            if not text.get_window_extent().count_overlaps(taken):
                break
        taken.append(text.get_window_extent())
