import json
import shutil
import signal
import threading

import jax
import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.batching.feeds import TokenFeed
from humor_jax.data.sources import SAMPLE
from humor_jax.runs.checkpoint_writer import CheckpointWriter
from humor_jax.runs.checkpoints import Checkpoints
from humor_jax.runs.stored import open_stored
from humor_jax.training import step as steps
from humor_jax.training.logger import Logger
from humor_jax.training.monitor import Monitor
from tests.support import (
    as_arguments,
    assert_close,
    assert_identical,
    finish,
    history,
    small,
    start,
    stop_after,
)

FINETUNE, FROZEN = "duluth-roberta-finetune", "duluth-roberta-frozen"


@pytest.fixture
def train(encoders, tmp_path):
    def run(recipe=FINETUNE, out="run", data=None, **changes):
        overrides = small(recipe, encoders, **changes)
        return humor_jax.train(recipe, out=tmp_path / out, data=data, overrides=overrides).summary

    return run


def test_a_run_validates_by_thirds_and_keeps_only_its_best_step(runs):
    run = runs(FINETUNE)
    dev = {line["step"]: line["dev_rmse"] for line in history(run) if "dev_rmse" in line}
    summary = json.loads((run / "summary.json").read_text())
    assert list(dev) == [2, 4, 5, 7, 9, 10]
    assert (summary["best_step"], summary["resumed_from"]) == (min(dev, key=dev.get), None)
    assert [path.name for path in run.glob("checkpoints/*/*")] == [str(summary["best_step"])]
    assert b"dev_rmse" in next(run.glob("tensorboard/events.*")).read_bytes()


@pytest.mark.slow
def test_patience_stops_early_and_keep_last_keeps_a_worse_step(train, monkeypatch):
    worse = iter(range(100))
    monkeypatch.setattr("humor_jax.data.rows.Rows.evaluate", lambda *_: {"rmse": next(worse)})
    stopped = train(out="a", train__patience=2)
    assert (stopped["best_step"], stopped["steps"]) == (2, 5)
    assert train(out="b", train__keep="last")["best_step"] == 10


def test_patience_counts_from_the_best_validation_even_when_the_last_is_kept(train, monkeypatch):
    errors = iter([1, 5, 4, 3, 2, 1.5])
    monkeypatch.setattr("humor_jax.data.rows.Rows.evaluate", lambda *_: {"rmse": next(errors)})
    stopped = train(train__patience=2, train__keep="last")
    assert (stopped["best_step"], stopped["steps"], stopped["dev"]) == (5, 5, {"rmse": 4})


def test_max_steps_ends_a_run_with_a_validation(train, tmp_path):
    assert train(train__max_steps=3)["steps"] == 3
    assert [line["step"] for line in history(tmp_path / "run") if "dev_rmse" in line] == [2, 3]


def test_a_resumed_run_logs_the_losses_of_an_unbroken_one(train, tmp_path, monkeypatch):
    train(out="unbroken", train__log_every=4)
    stop_after(monkeypatch, 3)
    with pytest.raises(humor_jax.Interrupted):
        train(train__log_every=4)
    train(train__log_every=4)
    assert history(tmp_path / "run") == history(tmp_path / "unbroken")


@pytest.mark.slow
def test_a_batch_that_divides_nothing_trains_with_64_bit_types_on(encoders, tmp_path):
    overrides = small(FINETUNE, encoders, train__batch_size=7, train__max_steps=3)
    code = "import jax; jax.config.update('jax_enable_x64', True)"
    out, _ = finish(
        start(
            "train", FINETUNE, "--out", tmp_path, "--json", *as_arguments(overrides), prelude=code
        )
    )
    grades = humor_jax.load(tmp_path).evaluate(SAMPLE / "dev.csv")
    assert json.loads(out)["rmse"] == pytest.approx(grades["rmse"], abs=1e-5)


def test_pairs_select_on_accuracy(train, pairs, tmp_path):
    summary = train(FROZEN, data=pairs, data__subtask=2, train__batch_size=16)
    accuracies = [line["dev_accuracy"] for line in history(tmp_path / "run") if "dev_rmse" in line]
    assert summary["dev"]["accuracy"] == max(accuracies)


def test_a_non_finite_loss_stops_the_run_and_spares_the_best_step(train, tmp_path, monkeypatch):
    original = TokenFeed.__call__

    def poisoned(feed, call):
        batches = original(feed, call)
        batches.labels.grades[...] *= np.nan if call.start == 2 else 1
        return batches

    monkeypatch.setattr(TokenFeed, "__call__", poisoned)
    with pytest.raises(HumorJaxError, match=r"not finite at step 3\. The best step so far, 2,"):
        train(train__checkpoint_every=1)
    assert np.isfinite(humor_jax.load(tmp_path / "run").score("a <b/>", "c")).all()
    assert max(Checkpoints(tmp_path / "run/checkpoints").steps("latest")) == 2


@pytest.mark.slow
def test_a_run_compiles_a_handful_of_shapes_and_another_seed_or_rate_none(train):
    steps._mapped.cache_clear()
    compiled = []

    def note(event, seconds, **details):
        if event.endswith("backend_compile_duration") and "on_device" in details["fun_name"]:
            compiled.append(details)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        train(out="a", train__shapes=2, train__epochs=4)
        first = len(compiled)
        train(out="b", train__shapes=2, train__seed=2, train__learning_rate=0.01, train__epochs=3)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert 1 <= first <= 3  # Two for training, and one for validation.
    assert len(compiled) == first


def test_results_are_read_only_after_the_next_step_is_on_its_way(train, monkeypatch):
    events, add = [], Monitor.add

    class Watched:
        def __init__(self, losses, step):
            self.losses, self.step = losses, step

        def __array__(self, *_, **__):
            events.append(("read", self.step))
            return np.asarray(self.losses)

    def watching(monitor, queued):
        step, validation = queued.steps.stop, queued.validation
        events.append(("queued", step))
        watched = validation and validation._replace(
            wait=lambda: events.append(("validated", step)) or validation.wait()
        )
        results = queued.results._replace(losses=Watched(queued.results.losses, step))
        add(monitor, queued._replace(results=results, validation=watched))

    monkeypatch.setattr(Monitor, "add", watching)
    train(train__epochs=1)
    for read in *(("read", n) for n in range(1, 5)), ("validated", 2), ("validated", 4):
        assert events.index(read) > events.index(("queued", read[1] + 1))


def test_training_goes_on_while_a_write_hangs(train, tmp_path, monkeypatch):
    ended, write, validation = threading.Event(), Checkpoints.write, Logger.validation
    waits = []

    def hanging(*arguments):
        waits.append(ended.wait(60))
        write(*arguments)

    def watching(logger, step, *rest):
        validation(logger, step, *rest)
        if step == 10:
            ended.set()

    monkeypatch.setattr(Checkpoints, "write", hanging)
    monkeypatch.setattr(Logger, "validation", watching)
    summary = train(train__checkpoint_every=1)
    assert all(waits) and len(waits) <= 5  # Waiting checkpoints gave way to newer ones.
    assert open_stored(tmp_path / "run").summary["best_step"] == summary["best_step"]


@pytest.mark.parametrize("damage", ["a flipped byte", "a missing file"])
def test_a_damaged_checkpoint_gives_way_to_an_earlier_one(
    train, runs, tmp_path, monkeypatch, capsys, damage
):
    for step in 3, 6:
        stop_after(monkeypatch, step)
        with pytest.raises(humor_jax.Interrupted):
            train()
    files = [path for path in (tmp_path / "run/checkpoints/latest/6").rglob("*") if path.is_file()]
    largest = max(
        (path for path in files if path.parent.name == "d"), key=lambda p: p.stat().st_size
    )
    if damage == "a missing file":
        largest.unlink()
    else:
        content = bytearray(largest.read_bytes())
        content[len(content) // 2] ^= 1
        largest.write_bytes(content)
    assert train()["resumed_from"] == 3
    assert "damaged. Falling back" in capsys.readouterr().err
    assert_identical(open_stored(tmp_path / "run").params, open_stored(runs(FINETUNE)).params)
    assert history(tmp_path / "run") == history(runs(FINETUNE))


def test_a_signal_at_the_last_step_still_stops(train, runs, tmp_path, monkeypatch):
    stop_after(monkeypatch, 10)
    with pytest.raises(humor_jax.Interrupted):
        train()
    assert train()["resumed_from"] == 10
    assert_identical(open_stored(tmp_path / "run").params, open_stored(runs(FINETUNE)).params)


def test_a_signal_while_the_best_step_is_being_written_still_stops(train, monkeypatch):
    close = CheckpointWriter.__exit__

    def signalled(*arguments):
        monkeypatch.setattr(CheckpointWriter, "__exit__", close)
        signal.raise_signal(signal.SIGINT)
        close(*arguments)

    monkeypatch.setattr(CheckpointWriter, "__exit__", signalled)
    with pytest.raises(humor_jax.Interrupted, match="saved at step 10 of 10"):
        train()
    assert train()["resumed_from"] == 10


@pytest.mark.slow
def test_a_resumed_run_keeps_a_log_of_many_megabytes(train, tmp_path, monkeypatch):
    stop_after(monkeypatch, 3)
    with pytest.raises(humor_jax.Interrupted):
        train()
    log = tmp_path / "run/metrics.jsonl"
    before = '{"step": 1, "epoch": 0.2, "loss": 0.5}\n' * 120_000 + log.read_text()
    log.write_text(before)
    train()
    assert log.read_text().startswith(before)


@pytest.mark.slow
def test_resuming_within_a_block_of_steps_changes_nothing(train, tmp_path, monkeypatch):
    plain = {"encoder__dropout": 0, "train__validations_per_epoch": 1}
    train(out="unbroken", train__steps_per_call=3, **plain)
    stop_after(monkeypatch, 4)
    with pytest.raises(humor_jax.Interrupted):
        train(**plain)
    assert train(train__steps_per_call=3, **plain)["resumed_from"] == 4
    assert_close(history(tmp_path / "run"), history(tmp_path / "unbroken"))


@pytest.mark.slow
def test_a_moved_run_resumes_on_other_devices(train, tmp_path, monkeypatch):
    plain = {"encoder__dropout": 0}
    expected = train(out="unbroken", **plain)
    stop_after(monkeypatch, 3)
    with pytest.raises(humor_jax.Interrupted):
        train(**plain)
    (tmp_path / "run").rename(tmp_path / "moved")
    resumed = train(out="moved", train__devices=4, train__parallel="pmap", **plain)
    assert resumed["resumed_from"] == 3
    assert_close(resumed["dev"]["rmse"], expected["dev"]["rmse"], 1e-4)


def test_another_config_other_data_or_a_users_folder_is_refused(train, tmp_path):
    data = shutil.copytree(SAMPLE, tmp_path / "data")
    first = train("baseline", data=data)
    assert train("baseline", data=SAMPLE) == first
    with pytest.raises(HumorJaxError, match=r"train\.seed is 1 in the run, not 2"):
        train("baseline", train__seed=2)
    (data / "dev.csv").write_text("original,edit,meanGrade\n<a/>,b,1")
    with pytest.raises(HumorJaxError, match="different data"):
        train("baseline", data=data)
    with pytest.raises(HumorJaxError, match="is not a run"):
        train("baseline", out="data")
    assert sorted(path.name for path in data.iterdir()) == ["README.md", "dev.csv", "train.csv"]


@pytest.mark.parametrize("recipe", [FINETUNE, FROZEN, "lmml-bilstm"])
def test_init_from_starts_at_another_models_parameters(train, runs, tmp_path, recipe):
    train(recipe, train__init_from=str(runs(recipe)), train__learning_rate=1e-9, train__seed=5)
    assert_close(open_stored(tmp_path / "run").params, open_stored(runs(recipe)).params)
    first = history(tmp_path / "run")[0]
    assert first["step"] == 0
    assert first["dev_rmse"] == pytest.approx(open_stored(runs(recipe)).summary["dev"]["rmse"])


@pytest.mark.slow
def test_init_from_alone_brings_the_model_and_a_worse_run_keeps_its_start(
    runs, tmp_path, monkeypatch
):
    source = humor_jax.load(runs("lmml-roberta"))
    source.export(tmp_path / "export")
    settings = {"init_from": tmp_path / "export", "epochs": 1, "learning_rate": 0.5, "devices": 1}
    stop_after(monkeypatch, 3)
    with pytest.raises(humor_jax.Interrupted):
        humor_jax.train({"train": settings}, data=SAMPLE, out=tmp_path / "run")
    model = humor_jax.train({"train": settings}, data=SAMPLE, out=tmp_path / "run")
    assert (model.summary["best_step"], model.summary["resumed_from"]) == (0, 3)
    assert_close(model.score("a <b/>", "c"), source.score("a <b/>", "c"))


def test_init_from_replaces_the_encoder_that_the_recipe_names(train, runs):
    summary = train(train__init_from=runs(FINETUNE), encoder__name="/nowhere", train__max_steps=2)
    assert summary["encoder"] == open_stored(runs(FINETUNE)).summary["encoder"]


def test_init_from_must_fit(train, runs):
    with pytest.raises(HumorJaxError, match=r"head\.output\.kernel has shape"):
        train("duluth-roberta-edit", train__init_from=str(runs(FINETUNE)))


def write_two_sources(folder, grade, funlines_grade):
    """The sample's rows, all with one grade, and its training rows again as FunLines."""
    files = (
        ("train", "train", grade),
        ("dev", "dev", grade),
        ("train_funlines", "train", funlines_grade),
    )
    for name, split, value in files:
        pd.read_csv(SAMPLE / f"{split}.csv").assign(meanGrade=value).to_csv(folder / f"{name}.csv")


@pytest.mark.slow
def test_a_source_offset_keeps_funlines_generosity_out_of_the_grades(train, tmp_path):
    write_two_sources(tmp_path, 1, 2)
    settings = {"data": tmp_path, "data__funlines": True, "train__keep": "last"}
    settings |= {"train__epochs": 20, "train__learning_rate": 0.02, "head__dropout": 0}
    assert train(FROZEN, "pooled", **settings)["dev"]["rmse"] > 0.3
    assert train(FROZEN, "offset", train__source_offset=True, **settings)["dev"]["rmse"] < 0.1


def test_a_source_offset_absorbs_the_gap_even_at_a_fine_tuning_rate(train, tmp_path):
    settings = {"data__funlines": True, "train__source_offset": True, "train__learning_rate": 2e-5}
    for gap in 0, 2:
        (data := tmp_path / f"data-{gap}").mkdir()
        write_two_sources(data, 1, 1 + gap)
        train(FROZEN, f"gap-{gap}", data=data, **settings)
    level, raised = (
        [line["loss"] for line in history(tmp_path / name) if "loss" in line]
        for name in ("gap-0", "gap-2")
    )
    assert raised == pytest.approx(level, rel=1e-3)
