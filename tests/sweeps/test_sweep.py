import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

from humor_jax.data.sources import SAMPLE
from tests.support import ROOT, small

FROZEN = "duluth-roberta-frozen"


@pytest.fixture
def sweep(encoders, tmp_path, cli):
    data = shutil.copytree(SAMPLE, tmp_path / "data")
    shutil.copy(data / "train.csv", data / "test.csv")

    def run(*arguments, status=0, **changes):
        grid = {
            "recipes": [{"recipe": FROZEN, "name": "frozen", "published": {"rmse": 0.528}}],
            "set": small(FROZEN, encoders),
            "grid": {"train.learning_rate": [1e-6, 1e-2]},
            "seeds": [1, 2],
        }
        (tmp_path / "grid.yaml").write_text(yaml.safe_dump(grid | changes))
        out = "--out", tmp_path / "out", "--data", data
        return cli("sweep", tmp_path / "grid.yaml", *out, *arguments, status=status)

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
    assert "--shard takes" in sweep("--shard", "2/2", status=2).err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "grid", sorted(ROOT.glob("experiments/grids/*.yaml")), ids=lambda p: p.stem
)
def test_the_papers_grids_resolve(grid, cli, tmp_path):
    assert len(cli("sweep", grid, "--out", tmp_path, "--dry-run").out.split()) >= 2
