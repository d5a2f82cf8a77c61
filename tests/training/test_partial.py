"""Runs that train only part of the encoder: its top layers, or LoRA's adapters."""

import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.data.sources import SAMPLE
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.runs.folder import RunFolder
from humor_jax.runs.stored import open_stored
from tests.support import (
    DEV,
    NO_DROPOUT,
    assert_close,
    assert_identical,
    loss_and_gradients,
    make_task,
    small,
    stop_after,
)

FINETUNE = "duluth-roberta-finetune"
TOP, LORA = {"train.top_layers": 1}, {"lora.rank": 2, "lora.alpha": 16}
WORDS = "encoder.embeddings.words"
FRAME = pd.read_csv(SAMPLE / "dev.csv")


def saved(run):
    folder = RunFolder(run)
    return folder.checkpoints.read("best", folder.summary["best_step"]).arrays


def rmse(model):
    return DEV.evaluate(humor_jax.load(model).predict(FRAME).pred.to_numpy())["rmse"]


@pytest.mark.slow
@pytest.mark.parametrize(("changes", "stored"), [(TOP, ".layers.1."), (LORA, ".lora_")], ids=str)
def test_a_run_stores_what_it_trained_and_refers_to_the_rest(encoders, tmp_path, changes, stored):
    base, run = shutil.copytree(encoders["roberta"], tmp_path / "base"), tmp_path / "run"
    overrides = small(FINETUNE, encoders, encoder__name=base) | changes
    model = humor_jax.train(FINETUNE, out=run, overrides=overrides)
    encoder = [name for name in saved(run) if not name.startswith("head.")]
    assert encoder and all(stored in name for name in encoder)
    assert rmse(run) == pytest.approx(model.summary["dev"]["rmse"], abs=1e-5)

    humor_jax.load(run).export(tmp_path / "export")
    pretrained = HuggingFaceFolder(base)
    weights = pretrained.weights()
    pretrained.save_weights(base, weights | {WORDS: 0 * weights[WORDS]})
    with pytest.raises(HumorJaxError, match="have changed since"):
        humor_jax.load(run)
    assert rmse(tmp_path / "export") == pytest.approx(model.summary["dev"]["rmse"], abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["train.init_from", "encoder.name"])
def test_weights_from_another_run_are_stored_exactly(encoders, runs, tmp_path, key):
    humor_jax.load(runs(FINETUNE)).export(tmp_path / "export")
    overrides = small(FINETUNE, encoders, train__max_steps=2, train__precision="bfloat16")
    overrides |= TOP | {key: tmp_path / "export"}
    humor_jax.train(FINETUNE, out=tmp_path / "run", overrides=overrides)
    shutil.rmtree(tmp_path / "export")
    first, second = (open_stored(run).params for run in (runs(FINETUNE), tmp_path / "run"))
    lower = [name for name in first if ".layers.0." in name or ".embeddings." in name]
    assert_identical([second[name] for name in lower], [first[name] for name in lower])


def test_lora_holds_the_base_once_in_the_runs_precision(encoders):
    task = make_task(FINETUNE, small(FINETUNE, encoders, train__precision="bfloat16") | LORA)
    state, constants = task.load()
    assert all(".lora_" in name or name.startswith("head.") for name in task.step.groups.names)
    assert not constants.tables and not any(x is not None for x in state.working)
    matrices = [x for name, x in constants.fixed.items() if name.endswith(("kernel", "words"))]
    assert {x.dtype for x in matrices} == {jax.numpy.dtype("bfloat16")}


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"train.scan_layers": True, "train.remat": True, "train.devices": 2},
        {"train.packing": False},
    ],
    ids=str,
)
def test_loras_gradients_do_not_depend_on_how_the_step_is_run(encoders, changes):
    plain = small(FINETUNE, encoders) | NO_DROPOUT | LORA
    expected = loss_and_gradients(FINETUNE, plain)
    assert all(np.abs(x).max() > 0 for name, x in expected[1].items() if "1.expand.lora_b" in name)
    assert_close(loss_and_gradients(FINETUNE, plain | changes), expected)


def test_lora_with_top_layers_adapts_only_those(encoders):
    task = make_task(FINETUNE, small(FINETUNE, encoders) | LORA | TOP)
    adapters = [name for name in task.weights.model.shapes if ".lora_" in name]
    assert adapters and all(".layers.1." in name for name in adapters)
    assert set(adapters) <= set(task.step.groups.names)


@pytest.mark.slow
def test_a_lora_run_resumes_and_can_be_trained_further(encoders, tmp_path, monkeypatch):
    overrides = small(FINETUNE, encoders) | LORA
    humor_jax.train(FINETUNE, out=tmp_path / "unbroken", overrides=overrides)
    stop_after(monkeypatch, 3)
    with pytest.raises(humor_jax.Interrupted):
        humor_jax.train(FINETUNE, out=tmp_path / "run", overrides=overrides)
    first = humor_jax.train(FINETUNE, out=tmp_path / "run", overrides=overrides)
    assert_identical(saved(tmp_path / "run"), saved(tmp_path / "unbroken"))

    further = {"init_from": tmp_path / "run", "max_steps": 2, "learning_rate": 1e-9, "devices": 1}
    humor_jax.train({"train": further}, data=SAMPLE, out=tmp_path / "further")
    shutil.rmtree(tmp_path / "run")
    assert any(".lora_" in name for name in saved(tmp_path / "further"))
    assert rmse(tmp_path / "further") == pytest.approx(first.summary["dev"]["rmse"], abs=1e-5)


@pytest.mark.slow
def test_a_fold_of_a_lora_run_is_graded_by_a_lora_model_without_its_rows(encoders, tmp_path):
    overrides = small("lora", encoders, train__max_steps=3) | LORA
    humor_jax.train("lora", out=tmp_path / "run", overrides=overrides | {"data.folds": 2})
    table, train = pd.read_csv(tmp_path / "run/out-of-fold.csv"), pd.read_csv(SAMPLE / "train.csv")
    held_out = table.fold == 1
    data = {"train": train[~held_out], "dev": FRAME}
    alone = humor_jax.train("lora", data=data, out=tmp_path / "alone", overrides=overrides)
    assert_close(table.pred[held_out].to_numpy(), alone.predict(train[held_out]).pred.values, 1e-4)


@pytest.mark.slow
def test_a_sweep_over_ranks_stores_adapters_of_each_rank(encoders, tmp_path):
    grid = {"recipes": ["lora"], "grid": {"lora.rank": [1, 2]}}
    overrides = small("lora", encoders, train__max_steps=2)
    assert not humor_jax.sweep(grid, out=tmp_path, overrides=overrides).failures
    runs = [path.parent for path in tmp_path.rglob("metrics.jsonl")]
    assert sorted(len(saved(run)["encoder.layers.0.expand.lora_b"]) for run in runs) == [1, 2]
