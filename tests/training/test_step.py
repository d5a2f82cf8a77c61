"""Every fast path against the plain one."""

import jax
import numpy as np
import pytest

from humor_jax.config.recipes import load_recipe
from humor_jax.config.schema import Config
from humor_jax.training.optimizer import Optimizer, Schedule
from humor_jax.training.step import Shared, Work, compile_steps
from tests.support import NO_DROPOUT, assert_close, loss_and_gradients, make_task, small

FINETUNE, FROZEN = "duluth-roberta-finetune", "duluth-roberta-frozen"
LAST = 3  # With 51 rows a batch, the sample's last batch has 7.


def settings(recipe, encoders, **changes):
    return small(recipe, encoders, train__batch_size=51, **changes) | NO_DROPOUT


@pytest.mark.parametrize("recipe", [FINETUNE, "lmml-joint", "lmml-siamese-bilstm"])
def test_packed_equals_padded(encoders, recipe):
    padded = loss_and_gradients(recipe, settings(recipe, encoders, train__packing=False))
    assert_close(loss_and_gradients(recipe, settings(recipe, encoders)), padded)


@pytest.mark.parametrize("step", [0, LAST])
@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        (FINETUNE, {"train__accumulation": 3}),
        (FINETUNE, {"train__devices": 4}),
        (FINETUNE, {"train__devices": 4, "train__parallel": "pmap"}),
        (FINETUNE, {"train__devices": 4, "train__accumulation": 2}),
        (FROZEN, {"train__devices": 4, "train__accumulation": 2}),
    ],
    ids=str,
)
def test_a_split_batch_has_the_whole_ones_gradients(encoders, recipe, changes, step):
    whole = loss_and_gradients(recipe, settings(recipe, encoders), step)
    assert_close(loss_and_gradients(recipe, settings(recipe, encoders, **changes), step), whole)


@pytest.mark.parametrize("change", ["train__remat", "train__scan_layers"])
def test_remat_and_scan_change_nothing_even_with_dropout(encoders, change):
    plain = loss_and_gradients(FINETUNE, small(FINETUNE, encoders))
    assert_close(loss_and_gradients(FINETUNE, small(FINETUNE, encoders, **{change: True})), plain)


def test_cached_equals_uncached(encoders, monkeypatch):
    cached = loss_and_gradients(FROZEN, settings(FROZEN, encoders))
    monkeypatch.setattr(Config, "cacheable", False)
    assert_close(cached, loss_and_gradients(FROZEN, settings(FROZEN, encoders)))


def test_skipping_the_top_layers_unread_tokens_changes_nothing(encoders, monkeypatch):
    from humor_jax.models.encoders.base import Encoder
    from humor_jax.models.encoders.transformer import Transformer

    pruned = loss_and_gradients(FINETUNE, settings(FINETUNE, encoders))
    monkeypatch.setattr(Transformer, "picked", Encoder.picked)
    assert_close(pruned, loss_and_gradients(FINETUNE, settings(FINETUNE, encoders)))


def test_bfloat16_stays_close_to_float32(encoders):
    exact, rounded = (
        loss_and_gradients(FINETUNE, settings(FINETUNE, encoders, train__precision=precision))
        for precision in ("float32", "bfloat16")
    )
    a, b = (np.concatenate([g.ravel() for g in grads.values()]) for _, grads in (exact, rounded))
    assert rounded[0] == pytest.approx(exact[0], rel=0.02)
    assert 0 < np.linalg.norm(a - b) < 0.03 * np.linalg.norm(a)


def test_top_layers_get_the_full_models_gradients_and_the_rest_none(encoders):
    _, everything = loss_and_gradients(FINETUNE, settings(FINETUNE, encoders))
    _, top = loss_and_gradients(FINETUNE, settings(FINETUNE, encoders, train__top_layers=1))
    assert_close(top, {k: v for k, v in everything.items() if "layers.1." in k or "head." in k})


def test_a_pairs_errors_are_added_and_averaged_over_pairs(encoders, pairs):
    overrides = small(FINETUNE, encoders, data__subtask=2, train__batch_size=16)
    graded = make_task(FINETUNE, overrides, pairs)[0].feed(0)
    assert graded.weights.ravel().tolist() == [1 / 16] * 32


def prepared(recipe, encoders, steps):
    changes = {"train__steps_per_call": steps, "train__devices": 2, "train__accumulation": 2}
    task, devices = make_task(recipe, small(recipe, encoders, **changes))
    shared = Shared(task.fixed, Schedule.of(load_recipe(recipe).train, 10))
    return task, compile_steps(task.loss, task.optimizer, devices), shared


@pytest.mark.parametrize("recipe", [FROZEN, FINETUNE])
def test_several_steps_in_a_call_equal_one_at_a_time(encoders, recipe):
    task, take, shared = prepared(recipe, encoders, 8)
    together, report = take(task.optimizer.initial(task.params), shared, Work.of(task.feed, 0, 4))
    task, take, shared = prepared(recipe, encoders, 1)
    state = task.optimizer.initial(task.params)
    for step in range(4):
        state, single = take(state, shared, Work.of(task.feed, step))
        assert float(single.losses[0]) == pytest.approx(float(report.losses[step]), rel=1e-5)
    assert together.step == 4
    assert_close(together.mu, state.mu)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_lowers_for_accelerators_with_bfloat16_products(encoders, platform):
    overrides = small(FINETUNE, encoders, train__precision="bfloat16", train__devices=4)
    overrides["train.steps_per_call"] = 8
    task, devices = make_task(FINETUNE, overrides)
    shared = Shared(task.fixed, Schedule.of(Config().train, 10))
    arguments = task.optimizer.initial(task.params), shared, Work.of(task.feed, 0)
    take = compile_steps(task.loss, task.optimizer, devices)
    exported = jax.export.export(take, platforms=[platform])(*arguments)
    assert (exported.platforms, exported.nr_devices) == ((platform,), 4)
    products = [line for line in exported.mlir_module().splitlines() if ".dot_general" in line]
    wide = [line for line in products if "bf16" not in line and "HIGHEST" in line]
    assert len(wide) == 3 and len(products) > 20  # Only the head's: one forward, two backward.
    assert all(line.count("xbf16>") >= 2 for line in products if line not in wide)


def test_layer_decay_worked_by_hand():
    names = "encoder.embeddings.words", "encoder.layers.1.qkv.kernel", "head.output.bias"
    params = {name: np.full((1,) if "bias" in name else (1, 1), 2, np.float32) for name in names}
    optimizer = Optimizer(100, layer_decay=0.5, layers=2)
    state = optimizer.update(optimizer.initial(params), params, 0.1)
    # Adam's first update is the gradient's sign.
    expected = [2 - 0.1 * 0.25, 2 - 0.1, 2 - 0.1]
    assert [state.params[name].item() for name in names] == pytest.approx(expected)
