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


def epoch_table(log):
    """Tabulate the time of one whole epoch, or return None if the log has no such timing."""
    rows = []
    for precision, systems in log["stages"].get("epoch", {}).items():
        ours = systems.get("humor-jax")
        for system, result in systems.items():
            lead = result and ours and ours is not result and result["cold"] / ours["cold"]
            seconds = f"{result['cold']:,.0f}" if result else "not run"
            rows.append(
                [_SYSTEMS.get(system, system), precision, seconds, f"{lead:.2f}x" if lead else ""]
            )
    return "\n" + markdown(["System", "Precision", "Seconds", "Our lead"], rows) if rows else None


def job_table(log):
    """Tabulate the seconds of the shorter jobs, or return None if the log has none."""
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


def step_table(log, stages=_WORK):
    """Tabulate the rows a second after compiling, or return None if the log has no such timing."""
    rows = []
    for stage, work in stages.items():
        for precision, systems in log["stages"].get(stage, {}).items():
            for system, result in systems.items():
                cells = rates(result, systems.get("humor-jax"), log["ceiling_flops"][precision])
                name = (
                    "PEFT" if (stage, system) == ("lora", "eager") else _SYSTEMS.get(system, system)
                )
                rows.append([work, precision, name, *cells])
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


def lora_table(log):
    return step_table(log, {"lora": "Steps of 32 rows"})


def exports_table(log):
    """Tabulate the log of `python -m experiments.speed.exports`, with a line for each system."""
    one_edit, file, starts = (log["seconds"][k] for k in ("one_edit", "dev_file", "first_grade"))
    systems = {  # The values are a system's name in the table, and its command in the log.
        "pytorch": ("`fast` in PyTorch", None),
        "Model.score": ("`fast` in JAX", "humor-jax score"),
        "onnx": ("`fast` in ONNX", "score.py"),
        "int8": ("`fast` in int8 ONNX", "score.py, int8"),
        "student": ("`tiny` in int8 ONNX", "score.py, student"),
    }
    rows = [
        [
            name,
            f"{log['megabytes'][key]:.1f}" if key in log["megabytes"] else "",
            f"{1000 * one_edit[key]:.1f}",
            f"{file['edits'] / file[key]:.0f}" if key in file else "not run",
            f"{file['rmse'][key]:.4f}" if key in file else "not run",
            f"{starts[command]:.1f}" if command else "not run",
        ]
        for key, (name, command) in systems.items()
    ]
    headings = ["System", "MB", "One edit, ms", "Dev file, rows/s", "Dev RMSE", "First grade, s"]
    return markdown(headings, rows)


TABLES = {"epoch": epoch_table, "jobs": job_table, "steps": step_table, "lora": lora_table}


def blocks():
    logs = {
        path.name: json.loads(path.read_text()) for path in sorted(RESULTS.glob("speed-*.json"))
    }
    found = {}
    for block, table in TABLES.items():
        parts = [caption(log, name) + text for name, log in logs.items() if (text := table(log))]
        found[block] = "\n".join(parts) or "Not run.\n"
    exports = json.loads((RESULTS / "exports-fast.json").read_text())
    return found | {"exports": exports_table(exports)}
