import subprocess
from types import SimpleNamespace

import pytest

from humor_jax.sweeps import placement

ROOMY, BUSY, EXCLUSIVE = "Default, 80000", "Default, 15000", "Exclusive_Process, 80000"


@pytest.fixture
def gpus(monkeypatch):
    """The card of each worker on a machine with two GPUs, given what nvidia-smi prints."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    monkeypatch.setattr(placement, "_count_devices", lambda: ("gpu", 2))

    def place(cards, cell_bytes=10e9, workers=None):
        def nvidia_smi(*_, **__):
            if cards is None:
                raise FileNotFoundError("nvidia-smi")
            return SimpleNamespace(stdout="".join(f"{card}\n" for card in cards))

        monkeypatch.setattr(subprocess, "run", nvidia_smi)
        environments = placement.worker_environments(workers, lambda: cell_bytes)
        return "".join(own["CUDA_VISIBLE_DEVICES"] for own in environments)

    return place


def test_a_gpu_gets_a_second_worker_if_two_cells_fit(gpus):
    assert gpus([ROOMY, ROOMY]) == "0101"
    assert gpus([ROOMY, ROOMY], cell_bytes=45e9) == gpus([ROOMY, BUSY]) == "01"


@pytest.mark.parametrize("cards", [[ROOMY, EXCLUSIVE], ["Default, [N/A]"] * 2, [], None])
def test_a_card_that_may_not_admit_two_processes_gets_one(gpus, cards):
    assert gpus(cards) == "01"


def test_preallocation_leaves_room_for_one_worker(gpus, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
    assert gpus([ROOMY, ROOMY]) == "01"


def test_the_number_asked_for_is_the_number_started(gpus):
    assert (gpus([ROOMY] * 2, workers=2), gpus([BUSY] * 2, workers=3)) == ("01", "010")


def test_each_worker_sees_one_of_the_devices_granted(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-7a")
    monkeypatch.delenv("TPU_VISIBLE_CHIPS", raising=False)
    gpus = [own["CUDA_VISIBLE_DEVICES"] for own in placement.environments("gpu", 2, 3)]
    assert gpus == ["5", "GPU-7a", "5"]
    assert [own["TPU_VISIBLE_CHIPS"] for own in placement.environments("tpu", 2, 3)] == ["0", "1"]
