import signal
from pathlib import Path

import pytest

from humor_jax import Interrupted
from humor_jax.config.recipes import load_recipe
from humor_jax.sweeps import pool
from humor_jax.sweeps.grid import Cell, by_program
from humor_jax.sweeps.jobs import CellJob, JobQueue
from humor_jax.sweeps.placement import environments
from tests.sweeps import stand_in


def job(name, recipe="duluth-roberta-frozen", action="train", **overrides):
    config = load_recipe(recipe, {key.replace("__", "."): v for key, v in overrides.items()})
    return CellJob(action, Cell(config, Path(name)), config)


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "serve", stand_in.serve)

    def run(*names, devices="01"):
        failures = {}

        def after(job, failure):
            failures.update({job.cell.folder: failure} if failure else {})
            return []

        queue = JobQueue([job(name, "baseline") for name in names], after, tmp_path)
        pool.run_side_by_side(queue, None, tmp_path, [{"DEVICE": device} for device in devices])
        return failures

    return run


def test_a_crashed_worker_is_a_failed_cell_and_the_rest_go_on(train, tmp_path):
    failures = train("crash", "mistake", "a", "b")
    assert failures.keys() == {Path("crash"), Path("mistake")}
    assert "crashed" in failures[Path("crash")] and failures[Path("mistake")] == "A mistake."
    devices = {path.parent.name: path.read_text() for path in tmp_path.glob("*/device")}
    assert len(devices) == 4 and (devices["crash"], devices["mistake"]) == ("0", "1")


def test_the_next_cell_starts_while_the_last_is_saved(train):
    assert train("slow-disk", "next", devices="0") == {Path("slow-disk"): "The disk is full."}


def test_a_signal_saves_every_worker_and_starts_no_more(train, tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(Interrupted) as stop:
        train("signal", "wait", "never")
    assert stop.value.signal == signal.SIGTERM and signal.getsignal(signal.SIGTERM) == handler
    assert {path.parent.name for path in tmp_path.glob("*/saved")} == {"signal", "wait"}
    assert not (tmp_path / "never").exists()


def test_a_cell_waits_while_another_encodes_its_features(tmp_path):
    first, same = job("first"), job("same", train__seed=2)
    other = job("other", encoder__name="bert-base-uncased")
    queue = JobQueue([same, other], None, tmp_path)
    assert queue.take_for_worker(None, [first]) is other
    assert queue.take_for_worker(None, [first]) is None
    (tmp_path / "first").mkdir()
    (tmp_path / "first/metrics.jsonl").touch()
    assert queue.take_for_worker(None, [first]) is same


def test_cells_that_share_a_program_are_taken_in_a_row(tmp_path):
    settings = [(16, 1e-5), (32, 1e-5), (16, 2e-5), (32, 2e-5)]
    a, b, c, d = jobs = [
        job(name, "duluth-roberta-finetune", train__batch_size=size, train__learning_rate=rate)
        for name, (size, rate) in zip("abcd", settings, strict=True)
    ]
    assert by_program([own.cell for own in jobs]) == [[a.cell, c.cell], [b.cell, d.cell]]
    queue = JobQueue([c, b, d], None, tmp_path)
    assert queue.take_for_worker(None, [a]) is b
    assert queue.take_for_worker(b, []) is d


def test_each_worker_sees_one_of_the_devices_granted(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-7a")
    monkeypatch.delenv("TPU_VISIBLE_CHIPS", raising=False)
    gpus = [own["CUDA_VISIBLE_DEVICES"] for own in environments("gpu", 2, 3)]
    assert gpus == ["5", "GPU-7a", "5"]
    assert [own["TPU_VISIBLE_CHIPS"] for own in environments("tpu", 2, 3)] == ["0", "1"]
