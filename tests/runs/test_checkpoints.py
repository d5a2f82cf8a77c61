import gc
import shutil
import sys
import time

import numpy as np
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.data.sources import SAMPLE
from humor_jax.runs.checkpoint_writer import CheckpointWriter
from humor_jax.runs.checkpoints import Checkpoint
from humor_jax.runs.folder import RunFolder
from humor_jax.runs.stored import open_stored
from tests.support import ROOT


def checkpoint(step, **record):
    return Checkpoint(step, {"w": np.full(2000, step, np.float32)}, record)


def test_a_best_step_is_kept_as_long_as_a_latest_names_it(tmp_path):
    checkpoints = RunFolder(tmp_path).checkpoints

    def wait_for(kind, step):
        while step not in checkpoints.steps(kind):
            writer.check()
            time.sleep(0.01)

    with CheckpointWriter(checkpoints, None) as writer:
        for best, latest in (0, 1), (2, 3), (4, 5):
            writer.save_best(checkpoint(best))
            writer.save_latest(checkpoint(latest, best_step=best))
            wait_for("latest", latest)
            assert 0 in checkpoints.steps("best")
        writer.save_best(checkpoint(6))
        wait_for("best", 6)
        writer.save_best(checkpoint(7))
    assert (checkpoints.steps("best"), checkpoints.steps("latest")) == ([2, 4, 7], [3, 5])
    shutil.rmtree(tmp_path / "checkpoints/best/4")
    (tmp_path / "checkpoints/latest/6.orbax-checkpoint-tmp").mkdir()
    with CheckpointWriter(checkpoints, checkpoints.newest_intact()):
        assert sorted(path.name for path in tmp_path.glob("checkpoints/*/*")) == ["2", "3"]


def test_a_step_written_again_is_replaced(tmp_path):
    checkpoints = RunFolder(tmp_path).checkpoints
    for attempt in 1, 2:
        checkpoints.write("best", checkpoint(0, attempt=attempt))
    assert checkpoints.read("best", 0).record["attempt"] == 2


def test_a_half_written_best_step_is_passed_over(tmp_path):
    run = shutil.copytree(ROOT / "tests/fixtures/v1/run", tmp_path / "run")
    half = shutil.ignore_patterns("commit_success.txt", "ocdbt.process_0")
    shutil.copytree(run / "checkpoints/best/2", run / "checkpoints/best/3", ignore=half)
    assert open_stored(run).summary["best_step"] == 2


def test_a_failed_read_leaves_nothing_running(tmp_path, monkeypatch):
    checkpoints, stray = RunFolder(tmp_path).checkpoints, []
    arrays = {f"w{i}": np.ones(100_000 if i else 1000, np.float32) for i in range(40)}
    checkpoints.write("best", Checkpoint(1, arrays, {}))
    for path in tmp_path.glob("**/ocdbt.process_0/d/*"):
        path.unlink()
    monkeypatch.setattr(sys, "unraisablehook", stray.append)
    for _ in range(3):
        with pytest.raises(HumorJaxError, match="missing or damaged"):
            checkpoints.read("best", 1)
    gc.collect()
    assert not stray


@pytest.mark.parametrize(
    "name", ["a\\b", "logs:/x", "x.__lock/y", "a|b%20c?d#e [*] é\n", "1.orbax-checkpoint-tmp/x"]
)
def test_any_character_in_a_runs_path_works_and_after_a_move(tmp_path, name):
    out = tmp_path / "first" / name
    grade = humor_jax.train("baseline", data=SAMPLE, out=out).score("a <b/>", "c")
    moved = out.rename(tmp_path / "moved\\here")
    assert humor_jax.load(moved).score("a <b/>", "c") == grade
    assert not [path for path in (tmp_path / "first").rglob("*") if path.is_file()]


def test_dots_after_a_link_mean_what_they_mean_to_the_system(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "a/b")
    RunFolder(tmp_path / "link/../run").checkpoints.write("best", checkpoint(3))
    assert RunFolder(tmp_path / "a/run").checkpoints.read("best", 3).arrays["w"][0] == 3
