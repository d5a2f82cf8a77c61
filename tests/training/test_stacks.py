"""Layers that are held as stacks and scanned, against the same layers one by one."""

import threading
import time

import jax
import numpy as np
import pytest

import humor_jax
from humor_jax.config.recipes import load_recipe
from humor_jax.inference import calls
from humor_jax.models.encoders.base import Encoder
from humor_jax.models.encoders.transformer import Transformer
from humor_jax.models.stacks import by_layer, stacked
from humor_jax.runs.stored import open_stored
from humor_jax.runtime.devices import Devices
from humor_jax.stages.recipe import train_recipe
from humor_jax.training import choices
from tests import encoders as tiny
from tests.support import assert_close, loss_and_gradients, make_task, small, stop_after

FINETUNE = "duluth-roberta-finetune"
UNROLLED = {"train__scan_layers": False}


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiny, "LAYERS", 5)
        return {"roberta": tiny.write_encoder(tmp_path_factory.mktemp("deep") / "x", "roberta")}


def stacks_of(task):
    return [list(run) for run in task.weights.model.execution.stacks]


def test_a_stack_is_its_layers_in_order():
    layers = {f"params.encoder.layers.{i}.qkv.bias": np.full(2, i) for i in range(8, 12)}
    stacks = stacked(layers, [f"params.encoder.layers.{run}.qkv.bias" for run in ("8", "9-11")])
    assert stacks["params.encoder.layers.9-11.qkv.bias"].tolist() == [[9, 9], [10, 10], [11, 11]]
    assert_close(by_layer(stacks), layers)


@pytest.mark.slow
def test_a_scan_changes_no_gradient_even_with_dropout(deep, monkeypatch):
    overrides = small(FINETUNE, deep, train__scan_layers=True)
    assert stacks_of(make_task(FINETUNE, overrides)) == [[0, 1, 2, 3, 4]]
    scanned = loss_and_gradients(FINETUNE, overrides)
    # The unrolled top layer would skip unread tokens, and so draw other masks for the rest.
    monkeypatch.setattr(Transformer, "at_spans", Encoder.at_spans)
    assert_close(scanned, loss_and_gradients(FINETUNE, small(FINETUNE, deep, **UNROLLED)))


@pytest.mark.slow
def test_untrained_layers_and_a_pruned_top_stand_apart(deep, monkeypatch):
    unrolled = loss_and_gradients(FINETUNE, small(FINETUNE, deep, **UNROLLED))
    monkeypatch.setattr(choices, "_CPU", choices._CPU._replace(unpruned_top=1))
    overrides = small(FINETUNE, deep, train__scan_layers=True, train__top_layers=3)
    assert stacks_of(make_task(FINETUNE, overrides)) == [[0, 1], [2, 3], [4]]
    trained = ("head.", "encoder.layers.2.", "encoder.layers.3.", "encoder.layers.4.")
    expected = {name: x for name, x in unrolled[1].items() if name.startswith(trained)}
    assert_close(loss_and_gradients(FINETUNE, overrides)[1], expected)


@pytest.mark.slow
def test_a_run_stopped_unrolled_resumes_scanned_and_stores_each_layer_by_name(
    encoders, tmp_path, monkeypatch
):
    # With the top layer pruned or not, dropout would draw other masks.
    plain = small(FINETUNE, encoders, encoder__dropout=0)
    humor_jax.train(FINETUNE, out=tmp_path / "unbroken", overrides=plain)
    stop_after(monkeypatch, 3)
    with pytest.raises(humor_jax.Interrupted):
        humor_jax.train(FINETUNE, out=tmp_path / "run", overrides=plain)
    scanned = plain | {"train.scan_layers": True}
    stop_after(monkeypatch, 6)
    with pytest.raises(humor_jax.Interrupted):
        humor_jax.train(FINETUNE, out=tmp_path / "run", overrides=scanned)
    assert (
        humor_jax.train(FINETUNE, out=tmp_path / "run", overrides=scanned).summary["resumed_from"]
        == 6
    )
    resumed, unbroken = open_stored(tmp_path / "run"), open_stored(tmp_path / "unbroken")
    assert resumed.params.keys() == unbroken.params.keys()
    assert_close(resumed.summary["dev"]["rmse"], unbroken.summary["dev"]["rmse"], 1e-4)


def test_a_scanned_step_stacks_no_weights(deep):
    task = make_task(FINETUNE, small(FINETUNE, deep, train__scan_layers=True))
    joins = [line for line in task.lower(range(1)).as_text().splitlines() if "concatenate" in line]
    assert joins and not any("-> tensor<5x16x" in line for line in joins)


@pytest.mark.slow
def test_a_run_compiles_four_programs(encoders, tmp_path, monkeypatch):
    overrides, compiled = small(FINETUNE, encoders, train__scan_layers=True), []
    of_other_tests, make = set(threading.enumerate()) - {threading.current_thread()}, Devices.map

    def note(event, seconds, **details):
        is_ours = threading.current_thread() not in of_other_tests
        if is_ours and event.endswith("backend_compile_duration"):
            compiled.append(details["fun_name"])

    # Slowly, so that the run needs validation's program while a thread is still making it.
    monkeypatch.setattr(Devices, "map", lambda *a, **k: time.sleep(0.5) or make(*a, **k))
    calls._compiled.cache_clear()
    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        train_recipe(load_recipe(FINETUNE, overrides), None, tmp_path)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert sorted(compiled) == ["jit(on_device)"] * 2 + ["jit(snapshot)", "jit(start)"]
