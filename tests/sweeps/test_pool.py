import multiprocessing
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from humor_jax import Interrupted
from humor_jax.sweeps import pool
from tests.sweeps import stand_in


class PlainQueue:
    """Hands its jobs out in order, and notes their errors."""

    def __init__(self, names):
        self.waiting = [SimpleNamespace(cell=SimpleNamespace(folder=Path(n))) for n in names]
        self.errors = {}

    def take_for_worker(self, last, running):
        return self.waiting.pop(0) if self.waiting else None

    def finish(self, job, result):
        if result.error:
            self.errors[job.cell.folder.name] = str(result.error)


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "serve", stand_in.serve)

    def run(*names, devices="01"):
        queue = PlainQueue(names)
        pool.run_side_by_side(queue, None, tmp_path, [{"DEVICE": device} for device in devices])
        return queue.errors

    handler = signal.getsignal(signal.SIGINT)
    yield run
    assert not multiprocessing.active_children() and signal.getsignal(signal.SIGINT) == handler


def test_a_crashed_worker_is_a_failed_cell_and_the_rest_go_on(train, tmp_path):
    errors = train("crash", "mistake", "a", "b")
    assert errors.keys() == {"crash", "mistake"}
    assert "crashed" in errors["crash"] and errors["mistake"] == "A mistake."
    devices = {path.parent.name: path.read_text() for path in tmp_path.glob("*/device")}
    assert len(devices) == 4 and (devices["crash"], devices["mistake"]) == ("0", "1")


def test_a_signal_saves_every_worker_and_starts_no_more(train, tmp_path):
    with pytest.raises(Interrupted) as stop:
        train("signal", "wait", "never")
    assert stop.value.signal == signal.SIGTERM
    assert {path.parent.name for path in tmp_path.glob("*/saved")} == {"signal", "wait"}
    assert not (tmp_path / "never").exists()


def test_ctrl_c_stops_a_worker_that_is_still_starting(train, tmp_path):
    with pytest.raises(Interrupted) as stop:
        train("never", devices=["slow to start"])
    assert stop.value.signal == signal.SIGINT and not (tmp_path / "never").exists()


def test_a_second_ctrl_c_kills_a_worker_that_will_not_stop(train, tmp_path):
    with pytest.raises(Interrupted):
        train("stuck", devices="0")
    assert not (tmp_path / "stuck/saved").exists()
