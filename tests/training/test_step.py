"""Every fast path against the plain one."""

import jax
import numpy as np
import pytest

from humor_jax.config.schema import Config, TrainConfig
from humor_jax.models import ops
from humor_jax.training.calendar import Calendar
from tests.support import (
    NO_DROPOUT,
    assert_close,
    by_name,
    loss_and_gradients,
    make_task,
    small,
    take,
)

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


@pytest.mark.slow
def test_remat_changes_nothing_even_with_dropout(encoders):
    plain = loss_and_gradients(FINETUNE, small(FINETUNE, encoders))
    assert_close(loss_and_gradients(FINETUNE, small(FINETUNE, encoders, train__remat=True)), plain)


def test_cached_equals_uncached(encoders, monkeypatch):
    cached = loss_and_gradients(FROZEN, settings(FROZEN, encoders))
    monkeypatch.setattr(Config, "cacheable", False)
    assert_close(cached, loss_and_gradients(FROZEN, settings(FROZEN, encoders)))


@pytest.mark.slow
def test_skipping_the_top_layers_unread_tokens_changes_nothing(encoders, monkeypatch):
    from humor_jax.models.encoders.base import Encoder
    from humor_jax.models.encoders.transformer import Transformer

    pruned = loss_and_gradients(FINETUNE, settings(FINETUNE, encoders))
    monkeypatch.setattr(Transformer, "at_spans", Encoder.at_spans)
    assert_close(pruned, loss_and_gradients(FINETUNE, settings(FINETUNE, encoders)))


def test_top_layers_get_the_full_models_gradients_and_the_rest_none(encoders):
    _, everything = loss_and_gradients(FINETUNE, settings(FINETUNE, encoders))
    _, top = loss_and_gradients(FINETUNE, settings(FINETUNE, encoders, train__top_layers=1))
    assert_close(top, {k: v for k, v in everything.items() if "layers.1." in k or "head." in k})


def test_a_pairs_errors_are_added_and_averaged_over_pairs(encoders, pairs):
    overrides = small(FINETUNE, encoders, data__subtask=2, train__batch_size=16)
    task = make_task(FINETUNE, overrides, pairs)
    params = {name: np.zeros(spec.shape) for name, spec in task.weights.parameters.trained.items()}
    batch = jax.tree.map(lambda x: x[0, 0, 0], task.feed(range(1)))
    loss = jax.jit(task.step.objective)(params, batch, None, None)
    assert batch.labels.grades.size == 32
    assert loss == pytest.approx(np.square(batch.labels.grades).sum() / 16)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [FROZEN, FINETUNE])
def test_several_steps_in_a_call_equal_one_at_a_time(encoders, recipe):
    def prepared(steps):
        changes = {"train__steps_per_call": steps, "train__devices": 2, "train__accumulation": 2}
        task = make_task(recipe, small(recipe, encoders, **changes))
        return task, *task.load()

    task, together, constants = prepared(6)
    together, first = take(task, together, constants, range(4), range(1))
    together, rest = take(task, together, constants, range(4), range(1, 4))
    task, state, constants = prepared(1)
    for step, loss in enumerate([first.losses[0], *rest.losses[1:4]]):
        state, single = take(task, state, constants, range(step, step + 1))
        assert float(single.losses[0]) == pytest.approx(float(loss), rel=1e-5)
    assert together.step.tolist() == [4, 4]
    assert_close(together.optimizer["adam"].mu, state.optimizer["adam"].mu)


@pytest.mark.slow
@pytest.mark.parametrize("parallel", ["shard_map", "pmap"])
def test_each_device_holds_a_shard_of_float32_and_the_whole_in_bfloat16(encoders, parallel):
    changes = {"train__precision": "bfloat16", "train__devices": 4, "train__parallel": parallel}
    task = make_task(FINETUNE, small(FINETUNE, encoders, train__learning_rate=1e-6, **changes))
    state, constants = task.load()
    before = by_name(task, state.master)
    state, _ = take(task, state, constants, range(1))
    name = "encoder.layers.0.expand.kernel"
    place = [group.names for group in task.step.groups].index((name,))
    for array in state.master[place], state.optimizer["adam"].nu[place]:
        assert (array.addressable_shards[0].data.shape, array.dtype) == ((1, 4, 32), np.float32)
    master = by_name(task, state.master)[name]
    # A step far below bfloat16's resolution is kept.
    assert np.abs(master - before[name]).mean() == pytest.approx(1e-6, rel=0.05)
    assert (np.asarray(state.working[place]) == master.astype(jax.numpy.bfloat16)).all()


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [FINETUNE, "lmml-roberta", "lmml-bilstm"])
def test_an_accelerators_sums_give_the_gradients_of_plain_indexing(encoders, recipe, monkeypatch):
    plain = loss_and_gradients(recipe, small(recipe, encoders))
    calls = []
    monkeypatch.setattr(ops, "_scatter_sum", lambda *a: calls.append(1) or ops._one_hot_sum(*a))
    jax.clear_caches()
    assert_close(loss_and_gradients(recipe, small(recipe, encoders)), plain)
    jax.clear_caches()
    assert calls


@pytest.mark.parametrize("count", [3, 50])
def test_a_one_hot_sum_is_a_scatter(count):
    random = np.random.default_rng(0)
    values, ids = (
        random.normal(size=(20, 4)).astype(np.float32),
        random.integers(count + 1, size=20),
    )
    expected = np.zeros((count + 1, 4))
    np.add.at(expected, ids, values)
    assert_close(ops._one_hot_sum(jax.numpy.asarray(values), ids, count), expected[:-1])


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_lowers_for_accelerators_in_bfloat16_with_no_scatter(encoders, platform):
    overrides = small(FINETUNE, encoders, train__precision="bfloat16", train__devices=4)
    task = make_task(FINETUNE, overrides | {"train.steps_per_call": 8})
    arguments = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), task.lower(range(8)).args_info[0]
    )
    exported = jax.export.export(task.step.mapped, platforms=[platform])(*arguments)
    assert (exported.platforms, exported.nr_devices) == ((platform,), 4)
    text = exported.mlir_module()
    products = [line for line in text.splitlines() if ".dot_general" in line]
    wide = [line for line in products if "bf16" not in line and "HIGHEST" in line]
    assert len(wide) == 5 and len(products) > 20  # The spans' means and the head, there and back.
    assert all(line.count("xbf16>") == 3 for line in products if line not in wide)
    assert "stablehlo.scatter" not in text and "stablehlo.reduce_scatter" in text


@pytest.mark.slow
@pytest.mark.parametrize("split", [{}, {"train__scan_layers": True, "train__devices": 3}], ids=str)
def test_layer_decay_worked_by_hand(encoders, split):
    task = make_task(FINETUNE, small(FINETUNE, encoders, train__layer_decay=0.5, **split))
    state, constants = task.load()
    before = by_name(task, state.master)
    after = by_name(task, take(task, state, constants, range(1))[0].master)
    shares = {"encoder.embeddings.norm.bias": 0.25, "encoder.layers.0.expand.kernel": 0.5}
    shares |= {"encoder.layers.1.expand.bias": 1, "head.output.bias": 1}
    shares |= {"encoder.layers.0.expand.bias": 0.5, "encoder.layers.1.expand.kernel": 1}
    for name, share in shares.items():  # Adam's first update is the gradient's sign.
        moved = np.abs(after[name] - before[name]).max()
        assert moved == pytest.approx(3e-3 * share, rel=1e-3)


def test_calls_end_at_every_validation_and_checkpoint_and_waste_little():
    calendar = Calendar.of(TrainConfig(epochs=3, checkpoint_every=250), 302, 16)
    calls = list(calendar.calls())
    assert [step for call in calls for step in call] == list(range(906))
    assert {101, 202, 250, 302, 403, 500} <= {call.stop for call in calls}
    assert sum(calendar.validates_after(call.stop) for call in calls) == 9
    plain = Calendar.of(TrainConfig(epochs=3), 302, 16)
    assert len(list(plain.calls())) * plain.steps_per_call < 906 * 1.02
    assert plain.validations == 9
    assert list(calendar.calls(40)) == [call for call in calls if call.stop > 40]
