import shutil
import threading

import pytest

from humor_jax import HumorJaxError
from humor_jax.config.recipes import load_recipe
from humor_jax.data.sources import SAMPLE
from humor_jax.runs.folder import RunFolder
from humor_jax.runs.stored import open_stored
from humor_jax.stages.recipe import train_recipe
from humor_jax.stages.series import Series

BASELINE = load_recipe("baseline")


def test_a_run_is_held_until_it_is_saved_in_the_background(tmp_path, monkeypatch):
    may_finish, finish = threading.Event(), RunFolder.finish
    monkeypatch.setattr(RunFolder, "finish", lambda *a: may_finish.wait(60) and finish(*a))
    with Series() as series:
        saved = series.train(BASELINE, SAMPLE, tmp_path)
        with pytest.raises(HumorJaxError, match="Another process is training"):
            train_recipe(BASELINE, SAMPLE, tmp_path)
        may_finish.set()
    assert saved.result(0) == train_recipe(BASELINE, SAMPLE, tmp_path)


def test_rows_are_read_again_only_when_their_files_change(tmp_path, monkeypatch):
    data = shutil.copytree(SAMPLE, tmp_path / "data")
    with Series() as series:

        def rows():
            return series.source_of(BASELINE, data).read(1, "train")

        assert rows() is not rows()
        monkeypatch.setattr("humor_jax.files._CLOCK_TICK", -1)
        first = rows()
        assert rows() is first
        shutil.copy(SAMPLE / "train.csv", data / "dev.csv")
        assert rows() is not first


def test_a_run_without_its_weights_keeps_its_results(tmp_path):
    recipe = load_recipe("baseline", {"data.refit": True})
    summary = train_recipe(recipe, SAMPLE, tmp_path)
    RunFolder(tmp_path).discard_weights("It was not selected.")
    assert not list(tmp_path.rglob("checkpoints"))
    assert train_recipe(recipe, SAMPLE, tmp_path) == summary
    with pytest.raises(HumorJaxError, match=r"has no weights\. It was not selected"):
        open_stored(tmp_path / "selection")
