import signal
from pathlib import Path

import pytest

from humor_jax import Interrupted
from humor_jax.config.recipes import load_recipe
from humor_jax.sweeps import pool
from humor_jax.sweeps.grid import Cell
from humor_jax.sweeps.placement import environments
from tests.sweeps import stand_in


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "serve", stand_in.serve)

    def run(*names):
        cells = [Cell(load_recipe("baseline"), Path(name)) for name in names]
        return pool.train_side_by_side(cells, None, tmp_path, [{"DEVICE": d} for d in "01"])

    return run


def test_a_crashed_worker_is_a_failed_cell_and_the_rest_go_on(train, tmp_path):
    failures = train("crash", "mistake", "a", "b")
    assert failures.keys() == {Path("crash"), Path("mistake")}
    assert "crashed" in failures[Path("crash")] and failures[Path("mistake")] == "A mistake."
    devices = {path.parent.name: path.read_text() for path in tmp_path.glob("*/device")}
    assert len(devices) == 4 and (devices["crash"], devices["mistake"]) == ("0", "1")


def test_a_signal_saves_every_worker_and_starts_no_more(train, tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(Interrupted) as stop:
        train("signal", "wait", "never")
    assert stop.value.signal == signal.SIGTERM and signal.getsignal(signal.SIGTERM) == handler
    assert {path.parent.name for path in tmp_path.glob("*/saved")} == {"signal", "wait"}
    assert not (tmp_path / "never").exists()


def test_a_cell_waits_while_another_encodes_its_features(tmp_path):
    def cell(name, **overrides):
        return Cell(load_recipe("duluth-roberta-frozen", overrides), Path(name))

    first, same = cell("first"), cell("same", **{"train.seed": 2})
    other = cell("other", **{"encoder.name": "bert-base-uncased"})
    assert pool._next_cell([same, other], [first], tmp_path, {None}) is other
    assert pool._next_cell([same], [first], tmp_path, {None}) is None
    (tmp_path / "first").mkdir()
    (tmp_path / "first/metrics.jsonl").touch()
    assert pool._next_cell([same, other], [first], tmp_path, {None}) is same


def test_each_worker_sees_one_of_the_devices_granted(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-7a")
    monkeypatch.delenv("TPU_VISIBLE_CHIPS", raising=False)
    gpus = [own["CUDA_VISIBLE_DEVICES"] for own in environments("gpu", 2, 3)]
    assert gpus == ["5", "GPU-7a", "5"]
    assert [own["TPU_VISIBLE_CHIPS"] for own in environments("tpu", 2, 3)] == ["0", "1"]
