"""Write the timings of experiments/results/speed-*.json into docs/performance.md."""

import json
import re
from pathlib import Path

from humor_jax.analysis.tables import markdown

ROOT = Path(__file__).parents[1]
RESULTS, PAGE = ROOT / "experiments/results", ROOT / "docs/performance.md"
_BETWEEN_MARKS = re.compile(r"(?s)(?<=<!-- speed_tables -->\n).*(?=<!-- end -->)")
_WORK = {
    "train": "A step of 32 rows",
    "score": "Scoring",
    "choices": "A step of 32 rows",
    "large-batch": "A large batch",
}
_PEERS = {
    "eager": "PyTorch",
    "compiled": "`torch.compile`",
    "packed": "`torch.compile`, our packing",
}


def section(results):
    stages, rows, notes = results["stages"], [], ""
    for stage, work in _WORK.items():
        for precision, systems in stages.get(stage, {}).items():
            for name, result in systems.items():
                cells = figures(
                    result, systems.get("humor-jax"), results["ceiling_flops"][precision]
                )
                rows.append([work, precision, _PEERS.get(name, name), *cells])
    for precision, systems in stages.get("recipe", {}).items():
        for name, seconds in (systems["humor-jax"] or {"cold or warm": None}).items():
            taken = f"{seconds:.0f} s" if seconds else "not run"
            notes += f"\nThe whole recipe in {precision}, with a {name} compilation cache: {taken}."
    if errors := stages.get("precision", {}).get("bfloat16", {}).get("error"):
        notes += (
            f"\nOn one batch, bfloat16 changes the loss by {errors['loss']:.2%} and the gradient "
            f"by {errors['gradient']:.2%}."
        )
    ceilings = " and ".join(f"{v / 1e9:,.0f} in {k}" for k, v in results["ceiling_flops"].items())
    headings = ["Work", "Precision", "System", "Seconds", "Rows/s", "Our lead", "Of ceiling"]
    return (
        f"`{results['encoder']}` with {'real' if results['real'] else 'random'} weights and rows, "
        f"on {results['hardware']}, with jax {results['versions']['jax']}.\n"
        f"One large matrix product reaches, in GFLOP/s, {ceilings}.\n\n"
        f"{markdown([*headings, 'Compile s'], rows)}{notes}\n"
    )


def figures(result, ours, ceiling):
    if not result:
        return ["not run", "", "", "", ""]
    rate, flops = result["rows_per_second"], result.get("flops_per_second")
    return [
        f"{result['step_seconds']:.3g}",
        f"{rate:,.1f}",
        f"{ours['rows_per_second'] / rate:.2f}x" if ours and ours is not result else "",
        f"{flops / ceiling:.0%}" if flops else "",
        f"{result['compile_cold_seconds']:.1f}" if "compile_cold_seconds" in result else "",
    ]


def page():
    files = sorted(RESULTS.glob("speed-*.json"))
    sections = "\n".join(section(json.loads(path.read_text())) for path in files)
    return _BETWEEN_MARKS.sub(lambda _: sections, PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())
