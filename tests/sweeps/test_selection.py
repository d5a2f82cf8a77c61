"""Selecting, deleting and sharing, on the constant baseline, whose results are easily foreseen."""

import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.runs.folder import RunFolder
from humor_jax.sweeps.folder import read_selected
from humor_jax.sweeps.sources import Sources

LIMITS = {"data.limit": [2, 30]}  # With all 30 rows, the training mean is the dev mean.


def frames(salt="a", **columns):
    columns = columns or {"score": np.linspace(0, 3, 30)}
    return {
        split: pd.DataFrame({"text": [f"{salt} {split} {i}" for i in range(30)], **columns})
        for split in ("train", "dev", "test")
    }


def grid(name="", row="row", **keys):
    return {"name": name, "recipes": [{"name": row, "recipe": "baseline"}], **keys}


def stored(folder):
    files = (path for name in ("results.*", "sweep.json") for path in folder.rglob(name))
    return {path: path.read_bytes() for path in files}


def with_weights(out):
    return sorted(path.parent.relative_to(out).as_posix() for path in out.rglob("checkpoints"))


@pytest.mark.slow
def test_a_cell_that_grids_share_is_trained_once(tmp_path):
    grids = [grid("a", seeds=[1, 2]), grid("b", "other", seeds=[2, 3])]
    result = humor_jax.sweep(grids, out=tmp_path, data=frames())
    runs = ["a/row/recipe/seed-1", "a/row/recipe/seed-2", "b/other/recipe/seed-3"]
    assert with_weights(tmp_path) == runs
    assert result.table[["grid", "row", "seeds"]].values.tolist() == [
        ["a", "row", 2],
        ["b", "other", 2],
    ]
    for name in "ab":
        assert f"## {name}\n\n{(tmp_path / name / 'results.md').read_text()}" in result.markdown
    assert read_selected(tmp_path / "b") == {"other": [str(tmp_path / run) for run in runs[1:]]}
    assert list(read_selected(tmp_path)) == ["a/row", "b/other"]
    assert humor_jax.report(tmp_path / "b", data=frames())["models"]["other"]["seeds"] == 2

    # The grids find the same cells in another order, alone, and from a grid that is new.
    for again in grids[::-1], grids[1], grid("c", seeds=[3]):
        assert not humor_jax.sweep(again, out=tmp_path, data=frames()).failures
    assert with_weights(tmp_path) == runs and (tmp_path / "c/results.csv").exists()


def test_the_commands_take_several_grids(cli, tmp_path):
    files = [tmp_path / "a.yaml", tmp_path / "b.yaml"]
    for path, seeds in zip(files, ([1], [1, 2]), strict=True):
        path.write_text(yaml.safe_dump(grid(seeds=seeds, set={"data.sample": True})))
    listed = cli("sweep", *files, "--out", "o", "--dry-run", "--only", "b/*").out
    assert listed.split() == ["o/a/row/recipe/seed-1", "o/b/row/recipe/seed-2"]
    assert len(cli("fetch", *files).out.split()) == 2  # The sample and the baseline's encoder.
    assert "Two grids are named a" in cli("plan", files[0], files[0], status=2).err
    assert "baseline is not a grid" in cli("plan", files[0], "baseline", status=2).err


def test_several_grids_do_not_move_into_the_sweep_of_one(tmp_path):
    humor_jax.sweep(grid("a"), out=tmp_path / "one", data=frames())
    with pytest.raises(HumorJaxError, match="single grid"):
        humor_jax.sweep([grid("b"), grid("a")], out=tmp_path / "one", data=frames())
    shutil.move(tmp_path / "one", tmp_path / "both/a")
    humor_jax.sweep([grid("b"), grid("a")], out=tmp_path / "both", data=frames())
    assert with_weights(tmp_path) == ["both/a/row/recipe/seed-default"]


@pytest.mark.parametrize("together", [True, False])
def test_a_cell_that_loses_in_one_grid_keeps_its_weights_for_another(tmp_path, together):
    both, loser = grid("a", grid=LIMITS), grid("b", grid={"data.limit": [2]})
    humor_jax.sweep([both, loser], out=tmp_path, data=frames())
    humor_jax.sweep(
        [both, loser] if together else both, out=tmp_path, data=frames(), keep="selected"
    )
    assert len(with_weights(tmp_path)) == 2


def test_one_more_seed_never_deletes_the_only_complete_winner(tmp_path, monkeypatch):
    errors = {("limit=2", "seed-1"): 1, ("limit=2", "seed-2"): 9}  # The other candidate has 2.
    real = RunFolder.summary.fget

    def summary(run):
        found = real(run)
        return found and found | {"dev": {"rmse": errors.get(run.path.parts[-2:], 2)}}

    def sweep(*seeds):
        own = grid(grid=LIMITS, seeds=list(seeds))
        return humor_jax.sweep(own, out=tmp_path, data=frames(), keep="selected")

    monkeypatch.setattr(RunFolder, "summary", property(summary))
    sweep(1)
    assert with_weights(tmp_path) == ["row/limit=2/seed-1"]
    result = sweep(1, 2)
    assert result.table.status.tolist() == ["finished", "selected"]
    assert "deleted their weights" in result.markdown
    assert with_weights(tmp_path) == [
        f"row/limit={c}" for c in ("2/seed-1", "2/seed-2", "30/seed-2")
    ]

    shutil.rmtree(tmp_path / "row/limit=30/seed-1")
    assert sweep(1, 2).table.test_rmse.notna().tolist() == [False, True]
    assert with_weights(tmp_path) == ["row/limit=30/seed-1", "row/limit=30/seed-2"]


@pytest.mark.parametrize("only", ["*", "new"])
def test_the_wrong_data_stops_a_sweep_before_it_trains_or_writes(tmp_path, only):
    humor_jax.sweep(grid(), out=tmp_path, data=frames())
    before, longer = stored(tmp_path), grid()
    longer["recipes"].insert(0, {"name": "new", "recipe": "baseline"})
    with pytest.raises(HumorJaxError, match="different data"):
        humor_jax.sweep(longer, out=tmp_path, data=frames("wrong"), only=only)
    assert stored(tmp_path) == before and not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "mistake",
    [
        {"data": "nowhere.csv"},
        {"data": frames(label=[0, 1] * 15)},
        {"data": {split: frames()[split] for split in ("train", "dev")}},
        {"data": frames(), "overrides": {"data.limit": 5}},
    ],
)
def test_a_command_that_cannot_reproduce_the_tables_leaves_them(tmp_path, mistake):
    humor_jax.sweep(grid(), out=tmp_path, data=frames())
    before = stored(tmp_path)
    assert humor_jax.sweep(grid(), out=tmp_path, **mistake).table.test_rmse.isna().all()
    assert stored(tmp_path) == before


def test_each_row_is_judged_on_its_own_column(tmp_path):
    columns = {
        "is_humor": [1, 1, 0] * 10,
        "rating": [1.5, 2.5, None] * 10,
        "controversy": [0, 0, None, 0, 1, None] * 5,
        "offense": [0.0, 0.0, 4.5] * 10,
    }
    recipes = [
        {"name": name.upper(), "recipe": "baseline", "set": {"data.columns.grade": name}}
        for name in columns
    ]
    result = humor_jax.sweep({"recipes": recipes}, out=tmp_path, data=frames(**columns))
    heading, _, *lines = (
        [cell.strip() for cell in line.split("|")] for line in result.markdown.splitlines()
    )
    shown = pd.DataFrame(lines, columns=heading)
    assert shown["Target"].tolist() == result.table.target.tolist() == list(columns)
    assert shown["Metric"].tolist() == ["log_loss", "rmse"] * 2

    def entropy(p):
        return -p * np.log(p) - (1 - p) * np.log(1 - p)

    expected = [entropy(2 / 3), 0.5, entropy(1 / 4), np.std(columns["offense"])]
    assert shown["Test"].astype(float).tolist() == pytest.approx(expected, abs=1e-3)
    assert shown["Test F1"].tolist() == ["0.8000", "", "0.0000", ""]


def test_candidates_must_share_their_target(tmp_path):
    with pytest.raises(HumorJaxError, match="Give each target its own entry"):
        humor_jax.sweep(grid(grid={"data.columns.grade": ["a", "b"]}), out=tmp_path)


def test_candidates_that_read_other_columns_are_compared_on_the_rows_that_both_have(tmp_path):
    grades = np.linspace(0, 3, 30)
    data = frames(score=grades)
    for frame in data.values():
        frame["cleaned"] = ["", "", *("clean " + frame.text[2:])]
    own = grid(grid={"data.columns.text": ["text", "cleaned"]})
    table = humor_jax.sweep(own, out=tmp_path, data=data).table
    expected = [np.sqrt(np.mean((grades[2:] - g.mean()) ** 2)) for g in (grades, grades[2:])]
    assert table.dev_rmse.tolist() == pytest.approx(expected)
    assert table.status.tolist() == ["finished", "selected"]


def test_a_process_parses_the_rows_once_for_all_its_cells(tmp_path, monkeypatch):
    rows, real = [], Sources.for_recipe

    def noting(sources, recipe):
        rows.append((source := real(sources, recipe)).read(1, "train"))
        return source

    monkeypatch.setattr(Sources, "for_recipe", noting)
    humor_jax.sweep(grid(seeds=[1, 2, 3]), out=tmp_path, data=frames())
    assert len(rows) >= 3 and all(own is rows[0] for own in rows)


def test_a_run_without_its_weights_keeps_its_results(tmp_path):
    def train():
        return humor_jax.sweep(grid(set={"data.refit": True}), out=tmp_path, data=frames()).table

    before, run = train(), tmp_path / "row/recipe/seed-default"
    RunFolder(run).discard_weights("It was not selected.")
    assert not with_weights(tmp_path) and train().equals(before)
    with pytest.raises(HumorJaxError, match=r"has no weights\. It was not selected"):
        humor_jax.load(run / "selection")
