"""What earlier releases stored goes on with the rows and the precision that it began with."""

import shutil

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.config.recipes import load_recipe
from humor_jax.data.rows import read_rows
from humor_jax.data.seen import SEEN_FILE
from humor_jax.data.sources import SAMPLE, open_source
from humor_jax.runs import manifest
from humor_jax.runs.folder import RunFolder
from humor_jax.runs.held_out import attached_files, unseen_rows, unseen_split
from humor_jax.runs.stored import open_stored
from humor_jax.runtime.devices import Devices
from humor_jax.stages.job import Job
from tests.support import ROOT, TRAIN

FIXTURES = ROOT / "tests/fixtures"
FRAME = pd.read_csv(SAMPLE / "train.csv")
# Formats 1 and 2 held out the headlines whose place in this shuffle is a multiple of five.
PLACES = np.random.RandomState(0).permutation(TRAIN.headlines().max() + 1)[TRAIN.headlines()]


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """The job that goes on with format 2's stopped run, after its config has been changed."""
    monkeypatch.chdir(shutil.copytree(FIXTURES / "v2", tmp_path / "v2"))
    run = RunFolder("run")

    def job(data="data", **keys):
        config = load_recipe("run/config.yaml", {k.replace("__", "."): v for k, v in keys.items()})
        return Job.of(config, open_source(data), Devices.choose(1), run)

    return job


def test_a_stopped_run_keeps_its_held_out_fifth_and_its_folds(stopped):
    fit = stopped(FRAME).stages[-1]
    assert fit.splits.dev.edits == TRAIN.take(np.flatnonzero(PLACES % 5 == 0)).edits
    folds = stopped(SAMPLE, data__folds=3).stages[-1].folds
    assert folds.of_edits.tolist() == (1 + PLACES % 3).tolist()


def test_a_stopped_run_keeps_a_file_whole_that_now_holds_splits(stopped):
    splits = stopped(FRAME.assign(split=["train", "test"] * (len(FRAME) // 2))).stages[-1].splits
    assert len(splits.train) + len(splits.dev) == len(FRAME)


def test_a_stopped_run_keeps_its_precision_where_auto_has_changed(stopped, monkeypatch):
    monkeypatch.setattr(Devices, "precision", lambda _, s: "bfloat16" if s == "auto" else s)
    assert stopped().precision == "float32"
    run = RunFolder("run")
    asked, text = run.config, (run.path / "config.yaml").read_text()
    (run.path / "config.yaml").write_text(text.replace("precision: auto", "precision: bfloat16"))
    monkeypatch.setattr(Devices, "precision", lambda _, s: "float32" if s == "auto" else s)
    assert asked.train.precision == "auto"
    assert Job.of(asked, open_source("data"), Devices.choose(1), run).precision == "bfloat16"
    with run.claim(asked, "run", {}):
        assert run.checkpoints.steps("latest") == [2]


def test_a_run_records_its_precision_and_keeps_it_on_another_machine(tmp_path, monkeypatch):
    humor_jax.train("baseline", data=SAMPLE, out=tmp_path)
    monkeypatch.setattr(Devices, "precision", lambda _, s: "bfloat16" if s == "auto" else s)
    arguments = load_recipe("baseline"), open_source(SAMPLE), Devices.choose(1)
    assert Job.of(*arguments, RunFolder(tmp_path)).precision == "float32"
    assert Job.of(*arguments).precision == "bfloat16"


def test_format_1_goes_on_without_a_file_that_it_never_read(stopped, tmp_path):
    (tmp_path / "rows").mkdir()
    shutil.copy(SAMPLE / "train.csv", tmp_path / "rows")
    run, fit = RunFolder("run"), stopped(tmp_path / "rows").stages[-1]
    data = {"name": "rows", "fingerprint": fit.splits.fingerprint(fit.config)}
    manifest.write_manifest(run.path, run.facts | {"format": 1, "data": data})
    shutil.copy(SAMPLE / "dev.csv", tmp_path / "rows/validation.csv")
    assert stopped(tmp_path / "rows").stages[-1].splits.dev.edits == fit.splits.dev.edits


@pytest.mark.parametrize("name", ["v1/run", "v1/export", "v2/run", "v2/export", "v2/ensemble"])
def test_a_model_without_digests_is_recognised_from_its_data(name, monkeypatch):
    monkeypatch.chdir((FIXTURES / name).parent)
    stored = open_stored(FIXTURES / name)
    source = open_source(
        {"train": "data/train.csv", "dev": "data/dev.csv", "test": "data/train.csv"}
    )
    assert unseen_split(stored, source, "dev").left_out == 0
    with pytest.raises(HumorJaxError, match="every row"):
        unseen_split(stored, source, "test")


def test_the_rows_that_format_2_kept_become_digests():
    stored = open_stored(FIXTURES / "v2/export")
    assert len(attached_files(stored)[SEEN_FILE]) == 8 * 8
    with pytest.raises(HumorJaxError, match="every row"):
        unseen_rows(stored, [read_rows(FIXTURES / "v2/data/train.csv", graded=True)])
