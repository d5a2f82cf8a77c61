"""The tables and the plot of docs/results.md, from experiments/results."""

import json
from string import ascii_uppercase

from experiments import RESULTS
from experiments.accuracy import hahackathon, record_sweep, screen
from experiments.pages import plot
from humor_jax.analysis.statistics import bootstrap
from humor_jax.analysis.tables import markdown
from humor_jax.data.metrics import rmse
from humor_jax.data.sources import open_source
from humor_jax.data.submissions import file_name, read_answers

METRICS = {"rmse": "RMSE", "accuracy": "accuracy"}  # Of subtasks 1 and 2.
# Test RMSE and accuracy, as the papers give them.
PUBLISHED = {
    "baseline": (0.575, 0.490),
    "duluth-cbow": (0.542, 0.599),
    "duluth-bert-frozen": (0.531, 0.616),
    "duluth-roberta-frozen": (0.528, 0.635),
    "duluth-official": (0.531, 0.632),
    "duluth-bert-finetune": (0.536, 0.628),
    "duluth-roberta-finetune": (0.527, 0.650),
    "duluth-roberta-edit": (0.526, 0.651),
    "lmml-bilstm": (0.577, None),
    "lmml-siamese-bilstm": (0.577, None),
    "lmml-distilbert": (0.530, None),
    "lmml-bert": (0.525, None),
    "lmml-roberta": (0.516, None),
    "lmml-joint": (0.525, None),
    "lmml-mlm": (0.519, None),
}


def summaries():
    paths = sorted(RESULTS.glob("*/summary.json"))
    return {path.parent.name: json.loads(path.read_text()) for path in paths}


def ranked(results):
    """Order the recipes for the table: our own, best first, and then those of the papers."""
    ours = sorted(results.keys() - PUBLISHED.keys(), key=lambda n: results[n]["test"]["rmse"])
    return [*ours, *PUBLISHED]


def answers_of(name, gold):
    ((_, answers),) = read_answers(RESULTS / name / file_name(gold.subtask), [gold])
    return answers


def resampled(gold, answers):
    """Bootstrap only the metrics that the page shows. The others would take ten times as long."""

    def judge(rows, own, chosen):
        if rows.subtask == 1:
            return {"rmse": rmse(rows.grades[chosen, 0], own)}
        return rows.judge(own, chosen)

    return bootstrap(gold, answers, judge=judge)


def machines(results):
    """Give each machine a letter, by which the table refers to it."""
    return dict(
        zip(sorted({s["hardware"] for s in results.values()}), ascii_uppercase, strict=False)
    )


def beside(interval, published):
    ours = f"{interval.value:.4f} [{interval.low:.3f}, {interval.high:.3f}]"
    if published is None:
        return [ours, ""]
    return [ours, f"{published:.3f}" + (" ~" if interval.low <= published <= interval.high else "")]


def paired(metric, ours, theirs):
    (value, low, high), p = ours.compare(theirs, metric)
    shown = "< 0.001" if p < 0.001 else f"{p:.3f}"
    return [METRICS[metric], f"{value:+.4f} [{low:+.4f}, {high:+.4f}]", shown]


def members_table(summary):
    def both(metrics):
        return f"{metrics['rmse']:.4f} / {metrics['accuracy']:.3f}"

    rows = []
    for name, member in summary["members"].items():
        config = summary["config"]["members"][name]
        kind = "kernel" if config["head"]["kind"] == "kernel" else "fine-tuned"
        rows.append(
            [
                f"`{name}`: {config['encoder']['name']}, {kind}",
                f"{summary['weights'][name]:.2f}",
                both(member["alone"]),
                both(member["without"]),
                f"{member['wall_seconds'] / summary['wall_seconds']:.0%}",
            ]
        )
    rows.append(["The stack", "", both(summary["dev"]), "", ""])
    return markdown(["Member", "Weight", "Alone", "The stack without it", "Of the time"], rows)


def options_table():
    lines = record_sweep.read(RESULTS / "options.csv")
    rows = [
        [line["change"], f"{float(line['dev_rmse']):.4f}", line["wall_seconds"]] for line in lines
    ]
    return markdown(["Change", "Dev RMSE", "Seconds"], rows)


def recipes_table(results, draws):
    rows, letters = [], machines(results)
    for name in ranked(results):
        published = PUBLISHED.get(name, (None, None))
        if name not in results:
            papers = ["" if figure is None else f"{figure:.3f}" for figure in published]
            rows.append([f"`{name}`", "", "not run", papers[0], "not run", papers[1], ""])
            continue
        cells = [f"`{name}`", f"{results[name]['dev']['rmse']:.4f}"]
        for metric, figure in zip(METRICS, published, strict=True):
            cells += beside(draws[name, metric].interval(metric), figure)
        minutes, machine = results[name]["wall_seconds"] / 60, letters[results[name]["hardware"]]
        rows.append([*cells, f"{minutes:.1f} on {machine}"])
    headings = ["Recipe", "Dev RMSE", "Test RMSE", "Published", "Accuracy", "Published", "Minutes"]
    return markdown(headings, rows)


def blocks(data=None):
    source, results, draws = open_source(data), summaries(), {}
    for subtask, metric in enumerate(METRICS, 1):
        gold = source.read(subtask, "test")
        draws |= {(name, metric): resampled(gold, answers_of(name, gold)) for name in results}
    gaps = [paired(metric, draws["best-xl", metric], draws["best", metric]) for metric in METRICS]
    return {
        "recipes": recipes_table(results, draws),
        "machines": "".join(f"- {letter}: {name}\n" for name, letter in machines(results).items()),
        "notes": "".join(f"- `{name}`: {s['note']}\n" for name, s in results.items() if s["note"]),
        "paired": markdown(["Metric", "`best-xl` minus `best`", "p"], gaps),
        "screen": screen.table(source.read(1, "train")),
        "best": members_table(results["best"]),
        "best-xl": members_table(results["best-xl"]),
        "options": options_table(),
        "hahackathon": hahackathon.table(),
    }


def figure():
    return plot.draw(summaries())
