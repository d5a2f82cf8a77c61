import math
import shutil
from types import SimpleNamespace

import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.config.recipes import load_recipe
from humor_jax.data.sources import open_source
from humor_jax.runs.folder import RunFolder
from humor_jax.sweeps import disk
from humor_jax.sweeps.grid import load_grids, select_cells
from humor_jax.sweeps.sizes import device_bytes, disk_size
from humor_jax.sweeps.sources import Sources
from tests.support import small

FINETUNE = "duluth-roberta-finetune"
SOURCE = open_source(None, sample=True)


def checkpoint_bytes(folder):
    run = RunFolder(folder)
    arrays = run.checkpoints.read("best", run.summary["best_step"]).arrays
    return sum(array.nbytes for array in arrays.values())


def test_the_disk_is_checked_before_anything_is_written(runs, encoders, tmp_path, monkeypatch):
    grid = {"recipes": [FINETUNE], "set": small(FINETUNE, encoders), "seeds": [1, 2]}
    grids = load_grids(grid | {"grid": {"train.epochs": [*range(1, 11)]}}, {})
    sweep, one = (grids, select_cells(grids), Sources(None)), checkpoint_bytes(runs(FINETUNE))
    # A cell in training holds 6 more copies. The winner waits beside two other candidates.
    assert disk.bytes_needed(*sweep) == (20 + 6) * one
    assert disk.bytes_needed(*sweep, "selected") == (3 * 2 + 6) * one
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=one))
    with pytest.raises(HumorJaxError, match="--keep selected"):
        humor_jax.sweep(grid, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("setting", [{"lora.rank": 2}, {"train.top_layers": 1}])
def test_a_partly_trained_encoder_counts_for_what_its_run_stores(setting, encoders, tmp_path):
    whole = small(FINETUNE, encoders, train__max_steps=1)
    humor_jax.train(FINETUNE, out=tmp_path, overrides=whole | setting)
    size, full = (disk_size(load_recipe(FINETUNE, own), SOURCE) for own in (whole | setting, whole))
    assert size.finished == checkpoint_bytes(tmp_path) < full.finished / 2


def test_the_memory_estimate_follows_what_is_trained_and_the_batch(encoders):
    def estimate(**changes):
        return device_bytes(load_recipe(FINETUNE, small(FINETUNE, encoders, **changes)), SOURCE)

    assert estimate(lora__rank=2) < estimate() < estimate(train__batch_size=64)
    assert estimate(train__batch_size=64, train__accumulation=2) == estimate()
    assert estimate(train__init_from="runs/other") == math.inf
