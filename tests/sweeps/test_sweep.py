import csv
import html
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from markdown_it import MarkdownIt

import humor_jax
from humor_jax.analysis.statistics import bootstrap
from humor_jax.data.sources import SAMPLE
from humor_jax.runs.stored import open_stored
from humor_jax.sweeps import sharing
from humor_jax.sweeps import sweep as sweeping
from humor_jax.sweeps.folder import SweepRecord
from tests.support import ROOT, small

FROZEN = "duluth-roberta-frozen"


@pytest.fixture
def sweep(encoders, tmp_path, cli):
    data = shutil.copytree(SAMPLE, tmp_path / "data")
    test = pd.read_csv(data / "train.csv")[:40]  # Only its first 3 rows are still training rows.
    test.loc[3:, "original"] += " again"
    test.to_csv(data / "test.csv", index=False)

    def run(*arguments, status=0, out="out", workers=1, **changes):
        grid = {
            "recipes": [{"recipe": FROZEN, "name": "frozen", "published": {"rmse": 0.528}}],
            "set": small(FROZEN, encoders),
            "grid": {"train.learning_rate": [1e-6, 1e-2]},
            "seeds": [1, 2],
        }
        (tmp_path / "grid.yaml").write_text(yaml.safe_dump(grid | changes))
        arguments += "--out", tmp_path / out, "--data", data
        arguments += ("--workers", workers) if workers else ()
        return cli("sweep", tmp_path / "grid.yaml", *arguments, status=status)

    return run


@pytest.mark.slow
def test_shards_then_selection_on_dev_and_test_for_the_selected_alone(sweep, tmp_path, monkeypatch):
    out = tmp_path / "out"
    assert len(sweep("--dry-run").out.split()) == 4 and not out.exists()
    sweep("--shard", "1/2")
    assert [path.parent.name for path in out.rglob("summary.json")] == ["seed-2"] * 2
    assert not list(out.rglob("test.json"))
    printed = sweep()
    assert printed.err.count("already finished") == 2
    assert printed.out == (out / "results.md").read_text() and "0.528" in printed.out
    tested = sorted(out.rglob("test.json"))
    assert [path.parent.parent.name for path in tested] == ["learning_rate=0.01"] * 2
    scores = [json.loads(path.read_text())["metrics"]["rmse"] for path in tested]
    table = pd.read_csv(out / "results.csv")
    assert table.status.tolist() == ["finished", "selected"]
    assert table.dev_rmse[1] < table.dev_rmse[0]
    expected = [np.mean(scores), np.std(scores, ddof=1)]
    assert [table.test_rmse[1], table.test_rmse_sd[1]] == pytest.approx(expected, abs=1e-4)
    assert not list(out.rglob("latest/*")) and len(list(out.rglob("best/*"))) == 4
    assert table.test_left_out[1] == 3 and "leaves out 3 training rows of frozen" in printed.out

    monkeypatch.setattr(bootstrap, "__defaults__", (10,))
    found = humor_jax.report([out, f"a=b={tested[0].parent}"], split="test")
    assert {name: own["seeds"] for name, own in found["models"].items()} == {"frozen": 2, "a=b": 1}
    metrics = found["subtasks"][0]["metrics"]
    assert [metrics[name]["rmse"]["value"] for name in ("frozen", "a=b")] == pytest.approx(
        [np.mean(scores), scores[0]]
    )


def test_keep_selected_discards_losers_and_never_trains_them_again(
    sweep, cli, tmp_path, monkeypatch
):
    def with_weights():
        return sorted(path.parts[-5] for path in tmp_path.glob("out/*/*/*/checkpoints/best/*"))

    def run(job, *arguments):
        held.append(with_weights())
        return real(job, *arguments)

    held, real = [], sweeping.run_job
    monkeypatch.setattr(sweeping, "run_job", run)
    grid = {"grid": {"train.learning_rate": [1e-6, 1e-2, 1e-5, 1e-4]}, "seeds": [1]}
    table = sweep("--keep", "selected", **grid).out
    assert with_weights() == ["learning_rate=0.01"]
    assert "learning_rate=0.01" in held[3] and "learning_rate=1e-06" not in held[3]  # At once.
    again = sweep(**grid)
    assert again.out == table and again.err.count("already finished") == 4
    loser = tmp_path / "out/frozen/learning_rate=1e-06/seed-1"
    assert "--keep selected" in cli("evaluate", loser, status=2).err
    winner_removed = sweep(grid={"train.learning_rate": [1e-6]}, seeds=[1])
    assert "not scored on test" in winner_removed.err and "--keep all" in winner_removed.err


def test_weights_that_another_row_starts_from_are_not_discarded(sweep, tmp_path):
    loser = tmp_path / "out/first/learning_rate=1e-06/seed-1"
    first = {"name": "first", "recipe": FROZEN, "grid": {"train.learning_rate": [1e-6, 1e-2]}}
    second = {"name": "second", "recipe": FROZEN, "set": {"train.init_from": str(loser)}}
    sweep("--keep", "selected", "--only", "first", recipes=[first, second], grid={}, seeds=[1])
    assert open_stored(loser).params


@pytest.mark.parametrize(("key", "validated"), [("limit", [30, 30]), ("dev_limit", [2, 9])])
def test_a_grid_that_changes_dev_selects_on_the_same_rows(key, validated, tmp_path):
    def frame(grades, word):
        rows = [(f"{word} {i} <b/>", "c", grade) for i, grade in enumerate(grades)]
        return pd.DataFrame(rows, columns=["original", "edit", "meanGrade"])

    data = {"train": frame(np.linspace(0, 3, 30), "a"), "dev": frame(np.linspace(0, 2, 30), "b")}
    grid = {"recipes": ["baseline"], "grid": {f"data.{key}": [2, 9]}}
    table = humor_jax.sweep(grid, out=tmp_path, data=data).table
    models = [humor_jax.load(path) for path in sorted(tmp_path.glob("baseline/*/seed-default"))]
    errors = [model.evaluate(data["dev"])["rmse"] for model in models]
    assert table.dev_rmse.tolist() == pytest.approx(errors)
    assert table.status[np.argmin(errors)] == "selected"
    assert [model.summary["data"]["dev_rows"] for model in models] == validated


def test_a_row_that_is_too_long_for_one_candidate_counts_for_none(encoders, tmp_path):
    data = {split: pd.read_csv(SAMPLE / f"{split}.csv") for split in ("train", "dev")}
    data["dev"].loc[0, ["original", "meanGrade"]] = "a " * 230 + "<budget/>", 3.0
    axis = {"views.template": ["{headline}", "a " * 30 + "{headline}"]}
    grid = {"recipes": [FROZEN], "set": small(FROZEN, encoders), "grid": axis}
    table = humor_jax.sweep(grid, out=tmp_path, data=data).table
    models = [humor_jax.load(path) for path in tmp_path.glob("*/*/seed-default")]
    assert len({model.summary["data"]["dev_rows"] for model in models}) == 2
    errors = [model.evaluate(data["dev"][1:])["rmse"] for model in models]
    assert sorted(table.dev_rmse) == pytest.approx(sorted(errors), abs=1e-5)


def test_an_ensemble_is_judged_on_its_members_subtask(pairs, tmp_path):
    for subtask, origin in (1, SAMPLE), (2, pairs):
        folder = shutil.copytree(origin, tmp_path / f"data/subtask-{subtask}")
        shutil.copy(folder / "dev.csv", folder / "test.csv")
    (tmp_path / "both.yaml").write_text("members: {a: {extends: baseline}}")
    recipes = [
        {
            "name": str(subtask),
            "recipe": str(tmp_path / "both.yaml"),
            "set": {"data.subtask": subtask},
        }
        for subtask in (1, 2)
    ]
    table = humor_jax.sweep(
        {"recipes": recipes}, out=tmp_path / "out", data=tmp_path / "data"
    ).table
    for split in "dev", "test":
        assert table[f"{split}_accuracy"].notna().tolist() == [False, True]
    assert table.dev_rmse.notna().tolist() == [True, False]


@pytest.mark.slow
def test_a_cell_on_each_device_gives_the_serial_table(sweep, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    shared = {"recipe": "baseline", "name": "shared", "set": {"train.devices": 2}}
    grid = {"recipes": [FROZEN, shared], "grid": {}}
    serial = sweep(out="serial", **grid).out
    here, real = [], sweeping.run_job

    def run(job, *arguments):
        here.append(job.cell.folder.parts[0])
        return real(job, *arguments)

    monkeypatch.setattr(sweeping, "run_job", run)
    assert sweep(workers=None, **grid).out == serial and serial.count("selected") == 2
    assert here == ["shared"] * 4  # The workers trained and tested the others.


def test_test_is_scored_as_evaluate_scores_it(sweep, cli, tmp_path):
    def table():
        sweep("--set", "train.precision=bfloat16", grid={}, seeds=[1])
        return json.loads(path.read_text())["metrics"]

    path = tmp_path / "out/frozen/recipe/seed-1/test.json"
    scored = table()
    printed = cli("evaluate", path.parent, tmp_path / "data/test.csv", "--json").out
    assert scored == pytest.approx({key: json.loads(printed)[key] for key in scored}, abs=1e-6)
    released = {"format": 1, "fingerprint": json.loads(path.read_text())["fingerprint"]}
    for stale in json.dumps(released | {"metrics": {"rmse": 9}}), "[":
        path.write_text(stale)
        assert table() == scored


NAMES = ["=1+1", "<script>x</script>", "a|b \\| [c](d) `e`", "two\nlines", "../up", "_a_ *b* &lt;"]
NAMES += ["results.md", "\u4e2d" * 90 + "\U00020000" * 90, "\U00020000" * 90, "a\r=b", "~~c~~ \\"]


def test_names_stay_text_and_get_folders_of_their_own(sweep, tmp_path):
    recipes = [{"name": name, "recipe": "baseline"} for name in NAMES]
    printed = sweep("--only", "results.md", recipes=recipes, set={}, grid={}, seeds=[]).out
    page = MarkdownIt("js-default", {"html": True}).render(printed)
    cells = re.findall("<tr>\n<td>([^<]*)</td>", page)
    assert [html.unescape(cell) for cell in cells] == [" ".join(name.split()) for name in NAMES]
    with (tmp_path / "out/results.csv").open(newline="", encoding="utf-8") as file:
        rows = [line["row"] for line in csv.DictReader(file)]
    assert rows == ["'=1+1", *(name.replace("\r", "\n") for name in NAMES[1:])]


def test_a_bucket_never_becomes_a_local_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sharing, "read_record", lambda _: SweepRecord())  # The bucket is empty.
    (tmp_path / "grid.yaml").write_text("recipes: [baseline]")
    listed = cli("sweep", "grid.yaml", "--out", "gs://b/x", "--dry-run").out
    assert listed == "gs://b/x/baseline/recipe/seed-default\n"
    assert "s3://b/x" in cli("sweep", "grid.yaml", "--out", "s3://b/x", status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["grid.yaml"]


def test_a_failed_cell_is_reported_and_the_rest_go_on(sweep, encoders):
    printed = sweep(status=1, grid={"encoder.name": ["/nowhere", encoders["roberta"]]}, seeds=[1])
    assert "failed" in printed.out and "selected" in printed.out
    assert "/nowhere does not exist" in printed.err.splitlines()[-1]


def test_rows_left_out_say_not_run(sweep):
    recipes = [FROZEN, "duluth-official"]
    table = sweep("--only", "*official", recipes=recipes, grid={}, seeds=[]).out.splitlines()
    assert "not run" in table[2] and "selected" in table[3]


def test_a_row_left_out_is_not_selected_if_its_runs_are_of_other_settings(sweep):
    def statuses(limit, *arguments):
        recipes = [{"name": "a", "recipe": "baseline", "set": {"data.limit": limit}}, "baseline"]
        table = sweep(*arguments, recipes=recipes, set={}, grid={}, seeds=[]).out
        return [line.split("|")[4].strip() for line in table.splitlines()[2:4]]

    assert statuses(10) == statuses(10, "--only", "baseline") == ["selected"] * 2
    assert statuses(20, "--only", "baseline") == ["not run", "selected"]


def test_a_folder_is_named_as_the_grid_spells_its_value(cli, tmp_path):
    (tmp_path / "g.yaml").write_text(f"recipes: [{FROZEN}]\ngrid: {{train.l2: [3e-4, 1.0e-3]}}")
    listed = cli("sweep", tmp_path / "g.yaml", "--out", "o", "--dry-run").out
    assert re.findall("l2=([^/]+)", listed) == ["3e-4", "0.001"]


def test_a_mistake_is_found_before_anything_trains(sweep, tmp_path):
    assert "train.epochs" in sweep(status=2, grid={"train.epochs": [1, -1]}).err
    vast = {f"train.{key}": [*range(1, 101)] for key in ("epochs", "batch_size", "log_every")}
    assert "10,000 cells" in sweep(status=2, grid=vast).err
    assert "--shard takes" in sweep("--shard", "2/2", status=2).err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "grid", sorted(ROOT.glob("experiments/grids/*.yaml")), ids=lambda p: p.stem
)
def test_the_papers_grids_resolve(grid, cli, tmp_path):
    assert len(cli("sweep", grid, "--out", tmp_path, "--dry-run").out.split()) >= 2
