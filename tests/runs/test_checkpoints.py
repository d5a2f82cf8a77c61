import errno
import gc
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from unittest.mock import MagicMock

import numpy as np
import pytest
from etils.epath.gpath import WindowsGPath

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.data.sources import SAMPLE
from humor_jax.runs import orbax_steps
from humor_jax.runs.checkpoint_writer import CheckpointWriter
from humor_jax.runs.checkpoints import Checkpoint, DamagedError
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
        left = sorted(path.name for path in tmp_path.glob("checkpoints/*/*"))
        assert left == ["1-latest-5", "2", "2-best-7", "3"]
    checkpoints.keep_only_best(2)
    assert [path.name for path in tmp_path.glob("checkpoints/*/*")] == ["2"]


def test_resuming_keeps_the_fallback_that_it_did_not_read(tmp_path):
    checkpoints = RunFolder(tmp_path).checkpoints
    for step in 1, 2:
        checkpoints.write("best", checkpoint(step), spared=[1])
        checkpoints.write("latest", checkpoint(step, best_step=step))
    with CheckpointWriter(checkpoints, checkpoints.newest_intact()) as writer:
        writer.save_best(checkpoint(3))
    assert (checkpoints.steps("best"), checkpoints.steps("latest")) == ([1, 2, 3], [1, 2])


@pytest.mark.parametrize(
    "failure",
    [
        OSError(errno.EIO, "Input/output error"),
        MemoryError(),
        RuntimeError("can't start new thread"),
        ValueError("UNKNOWN: Error reading: Too many open files [os_error_code='24']"),
    ],
)
def test_a_failure_of_the_system_on_resuming_costs_nothing(tmp_path, monkeypatch, failure):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/v2", tmp_path / "v2"))

    def files():
        return {path: path.stat().st_size for path in Path("run/checkpoints").rglob("*")}

    def failing(*arguments, **options):
        raise Exception("As Orbax wraps it") from failure

    before = files()
    monkeypatch.setattr("orbax.checkpoint.Checkpointer.restore", failing)
    with pytest.raises(HumorJaxError, match="Nothing was removed"):
        humor_jax.train("run/config.yaml", data="data", out="run")
    assert files() == before


def test_one_bad_reading_is_no_proof_of_damage(tmp_path, monkeypatch):
    checkpoints, restore = RunFolder(tmp_path).checkpoints, orbax_steps.restore
    checkpoints.write("latest", checkpoint(1))

    def once_wrong(item):
        monkeypatch.undo()
        return restore(item) | {"w": np.zeros(1)}

    monkeypatch.setattr(orbax_steps, "restore", once_wrong)
    assert checkpoints.newest_intact().step == 1


def test_any_file_cut_short_emptied_or_gone_is_damage_or_harmless(tmp_path):
    checkpoints = RunFolder(tmp_path).checkpoints
    checkpoints.write("latest", checkpoint(1))
    for path in [path for path in tmp_path.rglob("*") if path.is_file()]:
        content = path.read_bytes()
        for damaged in content[: len(content) // 2], bytes(len(content)), None:
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with suppress(DamagedError):
                assert (checkpoints.read("latest", 1).arrays["w"] == 1).all()
        path.write_bytes(content)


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


@pytest.mark.parametrize(
    "name",
    [r"C:\Users\me\runs\fast", r"D:\Zoë's (2)\RUNNER~1\lr=0.1\..\run", r"\\server\share\run"],
)
def test_a_windows_path_needs_no_symbolic_link(name, monkeypatch):
    def refuse(*_, **__):
        raise OSError("A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    monkeypatch.setattr(orbax_steps.ocp, "CheckpointManager", manager := MagicMock())
    monkeypatch.setattr(orbax_steps.ocp, "Checkpointer", checkpointer := MagicMock())
    for folder in PureWindowsPath(name), WindowsGPath(name):  # epath gives the second on Windows.
        orbax_steps.save(folder, 1, {"w": np.zeros(1)}, 1, ())
        orbax_steps.restore(folder)
        assert manager.call_args.args == (folder,)
        assert checkpointer().__enter__().restore.call_args.args == (folder,)


def test_a_windows_path_that_orbax_would_misread_is_refused():
    with pytest.raises(HumorJaxError, match=r"cannot hold \.__lock"):
        orbax_steps.save(PureWindowsPath(r"C:\x.__lock\run"), 1, {}, 1, ())
