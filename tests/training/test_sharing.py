"""Rounding sizes up, which lets the similar runs of a sweep share one compiled step."""

import pytest

import humor_jax
from humor_jax.batching.buckets import packed_rows, table_rows
from humor_jax.config.recipes import load_recipe
from humor_jax.data.sources import SAMPLE
from humor_jax.runs.stored import open_stored
from humor_jax.runtime.devices import Devices
from humor_jax.stages.programs import program_keys
from humor_jax.stages.recipe import source_of
from humor_jax.training.choices import Choices
from tests.support import assert_close, history, loss_and_gradients, make_task, small, stop_after

FINETUNE, FROZEN = "duluth-roberta-finetune", "duluth-roberta-frozen"


def round_sizes(monkeypatch):
    """Make runs on the CPU round their sizes, as runs on an accelerator do."""
    choose = Choices.of
    monkeypatch.setattr(Choices, "of", lambda *a: choose(*a)._replace(rounds_sizes=True))


def test_rounding_adds_at_most_a_twentieth_to_the_modelled_cost():
    for needed in range(1, 600):
        assert needed <= packed_rows(needed, 64) <= needed + 0.05 * (needed + 32)
    for needed in range(1, 50_000, 997):
        assert needed <= table_rows(needed, 110_000) <= needed + 0.15 * (needed + 110_000)


@pytest.mark.slow
def test_a_run_resumed_with_rounded_sizes_ends_the_same(encoders, runs, tmp_path, monkeypatch):
    overrides = small(FINETUNE, encoders)
    exact = make_task(FINETUNE, overrides)
    for step in 3, 6:  # The run takes its middle steps with padding, and the others without.
        with monkeypatch.context() as patch:
            if step == 6:
                round_sizes(patch)
                assert make_task(FINETUNE, overrides).step.groups != exact.step.groups
            stop_after(patch, step)
            with pytest.raises(humor_jax.Interrupted):
                humor_jax.train(FINETUNE, out=tmp_path, overrides=overrides)
    humor_jax.train(FINETUNE, out=tmp_path, overrides=overrides)
    assert_close(history(tmp_path), history(runs(FINETUNE)), 1e-4)
    words = (
        open_stored(run).params["encoder.embeddings.words"] for run in (tmp_path, runs(FINETUNE))
    )
    assert_close(*words, 1e-4)


def test_padding_the_cached_vectors_changes_no_gradient(encoders, monkeypatch):
    overrides = small(FROZEN, encoders)
    rows, exact = (
        make_task(FROZEN, overrides).cached.shape[0],
        loss_and_gradients(FROZEN, overrides),
    )
    round_sizes(monkeypatch)
    assert make_task(FROZEN, overrides).cached.shape[0] > rows
    assert_close(loss_and_gradients(FROZEN, overrides), exact)


def test_equal_keys_mean_equal_programs(encoders, pairs, monkeypatch):
    round_sizes(monkeypatch)
    keys, programs = [], []
    for data, changes in [
        (SAMPLE, {}),
        (pairs, {"data.subtask": 2, "train.batch_size": 16, "train.learning_rate": 0.1}),
        (SAMPLE, {"train.clip_norm": 1}),
    ]:
        overrides = small(FINETUNE, encoders) | changes
        config = load_recipe(FINETUNE, overrides)
        keys.append(program_keys(config, source_of(config, data), Devices.choose(1)))
        programs.append(make_task(FINETUNE, overrides, data).lower(range(1)).as_text())
    assert keys[0] == keys[1] != keys[2]
    assert programs[0] == programs[1] != programs[2]
