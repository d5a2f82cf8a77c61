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

from humor_jax.data.sources import SAMPLE
from humor_jax.sweeps.worker import train_cell
from tests.support import ROOT, small

FROZEN = "duluth-roberta-frozen"


@pytest.fixture
def sweep(encoders, tmp_path, cli):
    data = shutil.copytree(SAMPLE, tmp_path / "data")
    shutil.copy(data / "train.csv", data / "test.csv")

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


def test_shards_then_selection_on_dev_and_test_for_the_selected_alone(sweep, tmp_path):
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
    assert not list(out.rglob("latest/*"))


def test_a_cell_on_each_device_gives_the_serial_table(sweep, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    shared = {"recipe": "baseline", "name": "shared", "set": {"train.devices": 2}}
    grid = {"recipes": [FROZEN, shared], "grid": {}}
    serial = sweep(out="serial", **grid).out
    here = []
    monkeypatch.setattr(
        "humor_jax.sweeps.sweep.train_cell",
        lambda cell, *rest: here.append(cell.folder.parts[0]) or train_cell(cell, *rest),
    )
    assert sweep(workers=None, **grid).out == serial and serial.count("selected") == 2
    assert here == ["shared"] * 2


def test_test_is_scored_as_evaluate_scores_it(sweep, cli, tmp_path):
    def table():
        sweep("--set", "train.precision=bfloat16", grid={}, seeds=[1])
        return json.loads(path.read_text())["metrics"]

    path = tmp_path / "out/frozen/recipe/seed-1/test.json"
    scored = table()
    printed = cli("evaluate", path.parent, tmp_path / "data/test.csv", "--json").out
    assert scored == pytest.approx(json.loads(printed), abs=1e-6)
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
