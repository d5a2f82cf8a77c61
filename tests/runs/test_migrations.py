"""What earlier releases stored goes on with the rows and the precision that it began with."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.config.recipes import load_recipe
from humor_jax.data.rows import read_rows, rows_from_frame
from humor_jax.data.seen import SEEN_FILE, Seen
from humor_jax.data.sources import SAMPLE, open_source
from humor_jax.runs import manifest
from humor_jax.runs.folder import RunFolder
from humor_jax.runs.held_out import attached_files, unseen_rows, unseen_split
from humor_jax.runs.readings import reading_for
from humor_jax.runs.records import read_history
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
    carried = Seen.from_bytes(attached_files(stored)[SEEN_FILE])
    assert carried.holds(read_rows(FIXTURES / "v2/data/train.csv", graded=True)).all()
    with pytest.raises(HumorJaxError, match="every row"):
        unseen_rows(stored, [read_rows(FIXTURES / "v2/data/train.csv", graded=True)])


@pytest.fixture
def texts(tmp_path, monkeypatch):
    """Format 3's runs on files that today's reader takes differently, and that release's results.

    jokes.tsv has prompts, labels of 1 and -1, reposts, repeated rows and unescaped quotes. In
    votes.csv the grades look like 12,345, and one topic in `subset` is "software development".
    """
    monkeypatch.chdir(shutil.copytree(FIXTURES / "v3", tmp_path / "v3") / "texts")
    return json.loads((FIXTURES / "v3/texts/expected.json").read_text())


def test_format_3s_stopped_run_on_texts_ends_as_it_would_have(texts):
    overrides = {"data.target": None, "data.whole_texts": False}  # As they were in its command.
    model = humor_jax.train(
        "stopped/config.yaml", data="jokes.tsv", out="stopped", overrides=overrides
    )
    assert model.summary["resumed_from"] and model.summary["data"]["format"] == 3
    assert model.summary["dev"]["rmse"] == pytest.approx(texts["rmse"], abs=1e-4)
    frame = pd.DataFrame({"prompt": "It never read this.", "text": texts["texts"]})
    assert model.predict(frame).pred.tolist() == pytest.approx(texts["grades"], abs=1e-4)


def test_format_3s_finished_run_keeps_its_rows_and_folds(texts):
    run, config = RunFolder("finished"), load_recipe("baseline", {"data.folds": 3})
    fit = Job.of(config, open_source("votes.csv"), Devices.choose(1), run).stages[-1]
    assert fit.folds.of_edits.tolist() == pd.read_csv("finished/out-of-fold.csv").fold.tolist()
    model = humor_jax.train(
        "baseline", data="votes.csv", out="finished", overrides={"data.folds": 3}
    )
    assert model.summary == run.summary


def test_format_3s_digests_still_match_and_its_reposts_are_found(texts):
    stored, votes = open_stored("finished"), pd.read_csv("votes.csv")
    frame = votes[votes.subset != "software development"][["text"]].assign(label=2)
    export = replace(stored, attached={SEEN_FILE: stored.attached[SEEN_FILE]})
    for model, seen in (export, frame), (stored, frame.assign(text=frame.text + " :-)")):
        with pytest.raises(HumorJaxError, match="every row"):
            unseen_rows(model, [rows_from_frame(seen, "seen", graded=True)])


def test_format_3s_column_of_grades_is_found_in_its_data_or_asked_for(texts, tmp_path):
    votes = pd.read_csv("votes.csv", dtype=str)
    votes.assign(score=5).to_csv(tmp_path / "wider.csv", index=False)
    stored = open_stored("finished")
    assert reading_for(replace(stored, source=str(tmp_path / "wider.csv"))).columns.grade == "label"

    model, new = humor_jax.load("finished"), pd.DataFrame({"text": ["a", "b"], "label": [10, 38]})
    with pytest.raises(HumorJaxError, match=r"score and label.*data\.columns\.grade"):
        model.evaluate(new.assign(score=7))
    named = model.evaluate(new.assign(score=7), overrides={"data.columns.grade": "label"})
    assert named["rmse"] == model.evaluate(new)["rmse"]


def test_a_long_history_is_read_whole_and_past_a_damaged_line(tmp_path):
    lines = [json.dumps({"step": step, "note": "x" * 1000}) + "\n" for step in range(5000)]
    (tmp_path / "metrics.jsonl").write_text("".join([*lines[:9], "{\n", *lines[9:], '{"step']))
    assert [line["step"] for line in read_history(tmp_path / "metrics.jsonl")] == list(range(5000))
