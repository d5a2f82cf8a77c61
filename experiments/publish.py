"""Write the pages of results from experiments/results. It needs the task's data."""

import json
from pathlib import Path
from string import ascii_uppercase

from experiments import grid_tables, results_plot, screen
from experiments.record import RESULTS
from humor_jax.analysis.published import PAPERS_BEST, RECORD
from humor_jax.analysis.statistics import bootstrap, correlations
from humor_jax.analysis.tables import markdown
from humor_jax.data.metrics import rmse
from humor_jax.data.sources import open_source
from humor_jax.data.submissions import file_name, read_answers

PAGE = Path(__file__).parents[1] / "docs/results.md"
TABLES_PAGE = PAGE.with_name("paper-tables.md")
PLOT = "rmse-against-compute.png"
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

TEMPLATE = """\
# Results

Generated from `experiments/results` by `python -m experiments.publish`.

Use `fast`, `fast-large` on a CPU with bfloat16, or `best-xl` for the lowest error.
Of the {papers_run} systems from the papers that have been run, {papers_held} reach their published
RMSE to within the noise of the test set, or beat it.

{recipes}
![Test RMSE against training time]({plot})

The papers' best are RMSE {papers[0]} and accuracy {papers[1]}. The competition's record is
{record[0]} and {record[1]}, from a stack of 700 fine-tuned models.
[The papers' full tables](paper-tables.md) have a page of their own.

`best-xl` less `best`, on the same resamples of test:
{paired}.

Each row is one run of `humor-jax train RECIPE`, chosen on dev and scored once on test. Its
subtask 1 model also answers subtask 2, whereas Duluth's tables trained one for each. Brackets
are 95% intervals from resampling the test headlines. A published figure marked ~ lies inside our
interval, so the difference is within the noise of the test set. Times are from an empty feature
cache unless a note says otherwise, and compare only on one machine:
{hardware}.

{notes}
## Which encoder

A kernel head on each frozen encoder in bfloat16, with one untuned setting, trained without FunLines
(`python -m experiments.screen`). Folds is the mean RMSE over 20 folds of train. A stack is fitted
and measured on those folds' grades, as RMSE / accuracy over all pairs of one headline's edits; it
needs each member's grades in `experiments/results/screen`. Test was not scored. GFLOP is a count
for one row, not a timing.

{screen}
Rows named by a size are SmolLM2-Instruct's. A causal model reads `Headline: ` and the edited
headline, through three quarters of its layers, and its last token is pooled too. Then:

- `echo`, `1.7B`, `360M` and `gpt2` go on with "SPAN became EDIT", and `asked` with "This is so".
- `twice` reads the headline again, and `original` reads the unedited one first.
- `twice` and `no-last` leave out the last token. `surprise` has only
  [four numbers](encoders.md#surprise).

ModernBERT-large and the larger GPT-2s have not been screened.

## What each member adds

On dev, as RMSE / accuracy. `best` fits its weights on dev, so its stack is cross-validated there.

{best}
`best-xl` fits them on out-of-fold grades. These are its members before they were refitted with dev.

{best_xl}
## Training options

A two-epoch fine-tune of `all-MiniLM-L6-v2` on the edit view with FunLines and a source offset,
and the same with one change (`python -m experiments.options`). Each is one run with one seed on two
Zen 5 cores, so differences of 0.002 are weak evidence.

{options}"""

TABLES_TEMPLATE = """\
# The papers' tables

Generated from `experiments/results` by `python -m experiments.publish`.

On test, as the mean and standard deviation of three seeds. Duluth's rows start with the subtask
that they train on. The test set's own noise is about ±0.013 RMSE and ±0.02 accuracy, so a smaller
difference is within it. `--only` picks rows by name, and `--set` gives them the `encoder.name` or
`train.precision` that they were run with.

{grids}
## Agreement on test

As in Duluth's Table 4: Pearson below the diagonal, Spearman above it.

{agreement}"""


def summaries():
    paths = sorted(RESULTS.glob("*/summary.json"))
    return {path.parent.name: json.loads(path.read_text()) for path in paths}


def answers_of(name, gold):
    ((_, answers),) = read_answers(RESULTS / name / file_name(gold.subtask), [gold])
    return answers


def resampled(gold, answers):
    """Without subtask 1's other metrics, which the pages omit and which take ten times as long."""

    def judge(rows, own, chosen):
        if rows.subtask == 1:
            return {"rmse": rmse(rows.grades[chosen, 0], own)}
        return rows.judge(own, chosen)

    return bootstrap(gold, answers, judge=judge)


def machines(results):
    """A letter for each machine."""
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
    return f"{METRICS[metric]} {value:+.4f} [{low:+.4f}, {high:+.4f}], p = {p:.3f}"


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
                f"{member['wall_seconds'] / 60:.0f}",
            ]
        )
    rows.append(["The stack", "", both(summary["dev"]), "", f"{summary['wall_seconds'] / 60:.0f}"])
    return markdown(["Member", "Weight", "Alone", "The stack without it", "Minutes"], rows)


def options_table():
    lines = grid_tables.read(RESULTS / "options.csv")
    rows = [
        [line["change"], f"{float(line['dev_rmse']):.4f}", line["wall_seconds"]] for line in lines
    ]
    return markdown(["Change", "Dev RMSE", "Seconds"], rows)


def render(source):
    """The text of each page."""
    tables, results = [source.read(subtask, "test") for subtask in (1, 2)], summaries()
    rows, grades, letters = [], {"judges": tables[0].grades[:, 0]}, machines(results)
    ours = sorted(results.keys() - PUBLISHED.keys(), key=lambda n: results[n]["test"]["rmse"])
    held, draws = {}, {}
    for name in [*ours, *PUBLISHED]:
        published = PUBLISHED.get(name, (None, None))
        if name not in results:
            papers = ["" if figure is None else f"{figure:.3f}" for figure in published]
            rows.append([f"`{name}`", "", "not run", papers[0], "not run", papers[1], ""])
            continue
        cells = [f"`{name}`", f"{results[name]['dev']['rmse']:.4f}"]
        for gold, metric, figure in zip(tables, METRICS, published, strict=True):
            answers = answers_of(name, gold)
            draws[name, metric] = resampled(gold, answers)
            interval = draws[name, metric].interval(metric)
            cells += beside(interval, figure)
            if metric == "rmse" and figure and name != "baseline":
                held[name] = interval.low <= figure
            if gold.subtask == 1 and answers.min() < answers.max():
                grades[name] = answers
        minutes, machine = results[name]["wall_seconds"] / 60, letters[results[name]["hardware"]]
        rows.append([*cells, f"{minutes:.1f} on {machine}"])
    matrix = [["" if r is None else f"{r:.2f}" for r in row] for row in correlations(grades)]
    headings = ["Recipe", "Dev RMSE", "Test RMSE", "Published", "Accuracy", "Published", "Minutes"]
    results_page = TEMPLATE.format(
        hardware="; ".join(f"{letter} is {name}" for name, letter in letters.items()),
        papers=PAPERS_BEST,
        record=RECORD,
        papers_run=len(held),
        papers_held=sum(held.values()),
        screen=screen.table(source.read(1, "train")),
        recipes=markdown(headings, rows),
        notes="".join(f"- `{name}`: {s['note']}\n" for name, s in results.items() if s["note"]),
        plot=PLOT,
        paired="; ".join(
            paired(metric, draws["best-xl", metric], draws["best", metric]) for metric in METRICS
        ),
        best=members_table(results["best"]),
        best_xl=members_table(results["best-xl"]),
        options=options_table(),
    )
    tables_page = TABLES_TEMPLATE.format(
        agreement=markdown(
            ["", *grades], [[n, *row] for n, row in zip(grades, matrix, strict=True)]
        ),
        grids="\n".join(grid_tables.section(name, results) for name in grid_tables.GRIDS),
    )
    return {PAGE: results_page, TABLES_PAGE: tables_page}


if __name__ == "__main__":
    for page, text in render(open_source(None)).items():
        page.write_text(text)
    results_plot.draw(summaries()).savefig(PAGE.with_name(PLOT), dpi=110)
