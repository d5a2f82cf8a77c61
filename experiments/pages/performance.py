"""The timings of docs/performance.md, from the logs of `python -m experiments.speed`."""

import json

from experiments import RESULTS
from humor_jax.analysis.tables import markdown

_WORK = {
    "train": "Steps of 32 rows",
    "score": "Scoring",
    "large-batch": "Large batches",
    "choices": "Steps of 32 rows",
}
_SYSTEMS = {
    "eager": "PyTorch",
    "compiled": "`torch.compile`",
    "packed": "`torch.compile`, our packing",
}


def caption(log, name):
    return (
        f"`{log['encoder']}` with {'real' if log['real'] else 'random'} weights and rows, "
        f"on {log['hardware']}, with jax {log['versions']['jax']} "
        f"([log](../experiments/results/{name})).\n"
    )


def job_table(log):
    """The seconds of whole commands, or None if the log has none."""
    jobs, sweeps = {}, {}
    for stage, found in ("job", jobs), ("autotune", jobs), ("sweep", sweeps):
        for precision, systems in log["stages"].get(stage, {}).items():
            found |= {(precision, system): result or {} for system, result in systems.items()}
    rows = []
    for precision, system in jobs | sweeps:
        seconds = jobs.get((precision, system), {}) | sweeps.get((precision, system), {})
        cells = [
            f"{seconds[k]:.1f}" if k in seconds else "not run" for k in ("cold", "warm", "sweep")
        ]
        rows.append([_SYSTEMS.get(system, system), precision, *cells])
    if not rows:
        return None
    work = f"Epochs: {log['epochs']}. Share of each split's rows: {100 * log['fraction']:g}%.\n\n"
    headings = ["System", "Precision", "Cold s", "Warm s", f"{log['seeds']} seeds, warm s"]
    return work + markdown(headings, rows)


def step_table(log):
    """Rows a second once everything is compiled, or None if the log has no such timing."""
    rows = []
    for stage, work in _WORK.items():
        for precision, systems in log["stages"].get(stage, {}).items():
            for system, result in systems.items():
                cells = rates(result, systems.get("humor-jax"), log["ceiling_flops"][precision])
                rows.append([work, precision, _SYSTEMS.get(system, system), *cells])
    if not rows:
        return None
    timed = sorted({precision for _, precision, *_ in rows})
    ceilings = " and ".join(f"{log['ceiling_flops'][k] / 1e9:,.0f} in {k}" for k in timed)
    headings = ["Work", "Precision", "System", "Rows/s", "Our lead", "Of ceiling"]
    return f"The ceiling in GFLOP/s is {ceilings}.\n\n{markdown(headings, rows)}"


def rates(result, ours, ceiling):
    if not result:
        return ["not run", "", ""]
    rate, flops = result["rows_per_second"], result.get("flops_per_second")
    return [
        f"{rate:,.1f}",
        f"{ours['rows_per_second'] / rate:.2f}x" if ours and ours is not result else "",
        f"{flops / ceiling:.0%}" if flops else "",
    ]


def blocks():
    logs = {
        path.name: json.loads(path.read_text()) for path in sorted(RESULTS.glob("speed-*.json"))
    }
    found = {}
    for block, table in ("jobs", job_table), ("steps", step_table):
        parts = [caption(log, name) + text for name, log in logs.items() if (text := table(log))]
        found[block] = "\n".join(parts) or "Not run.\n"
    return found
