from pathlib import Path

import pytest
from etils import epath

from humor_jax import HumorJaxError
from humor_jax.config.recipes import load_recipe
from humor_jax.runs import manifest
from humor_jax.sweeps.grid import Cell
from humor_jax.sweeps.jobs import CellJob, JobQueue, JobResult

FINETUNE, FROZEN = "duluth-roberta-finetune", "duluth-roberta-frozen"


def job(name, recipe=FINETUNE, action="train", **overrides):
    config = load_recipe(recipe, {key.replace("__", "."): v for key, v in overrides.items()})
    return CellJob(action, Cell(config, Path(name)))


@pytest.fixture
def queue_of(tmp_path):
    def make(jobs, programs):
        """A queue in which each job's cell has been surveyed, and found to have these programs."""
        queue = JobQueue(jobs, lambda job, result: [], epath.Path(tmp_path), len(jobs))
        for own, keys in zip(jobs, programs, strict=True):
            queue.finish(CellJob("survey", own.cell), JobResult(frozenset(keys)))
        return queue

    return make


def log_a_step(run):
    run.mkdir(parents=True, exist_ok=True)
    (run / manifest.NAME).touch()
    (run / "metrics.jsonl").write_text("{}\n")


def test_cells_are_surveyed_once_before_they_train(tmp_path):
    first, second = job("first"), job("second", train__seed=2)
    queue = JobQueue([first, second], None, epath.Path(tmp_path), 2)
    survey = queue.take_for_worker(None, [])
    assert survey == CellJob("survey", first.cell)
    assert queue.take_for_worker(None, [survey]) is None
    queue.finish(survey, JobResult(frozenset()))
    assert [queue.take_for_worker(None, []), queue.take_for_worker(None, [first])] == [
        first,
        second,
    ]


@pytest.mark.parametrize("stage", [".", "folds/0"])
def test_no_two_workers_compile_the_same_program(queue_of, tmp_path, stage):
    jobs = [job("first"), job("shares", data__funlines=True), job("other", train__batch_size=16)]
    first, shares, other = jobs
    queue = queue_of(jobs, ["ab", "bc", "d"])
    assert queue.take_for_worker(None, []) is first
    assert queue.take_for_worker(None, [first]) is other
    assert queue.take_for_worker(None, [first, other]) is None
    (tmp_path / "first").mkdir()
    for name in manifest.NAME, "metrics.jsonl":  # A run creates these before it has compiled.
        (tmp_path / "first" / name).touch()
    assert queue.take_for_worker(None, [first, other]) is None
    log_a_step(tmp_path / "first" / stage)
    assert queue.take_for_worker(None, [first, other]) is shares


def test_a_program_that_a_failed_cell_left_uncompiled_is_compiled_by_one_other(queue_of):
    a, b, c = jobs = [job(name, train__seed=seed) for seed, name in enumerate("abc")]
    queue = queue_of(jobs, "xxx")
    queue.finish(queue.take_for_worker(None, []), JobResult(error=HumorJaxError("No.")))
    assert queue.take_for_worker(a, []) is b and queue.take_for_worker(None, [b]) is None
    queue.finish(b, JobResult())
    assert queue.take_for_worker(None, [a]) is c


def test_a_cell_waits_while_another_encodes_its_features(queue_of, tmp_path):
    first, same = job("first", FROZEN), job("same", FROZEN, head__hidden=8)
    other = job("other", FROZEN, encoder__name="bert-base-uncased")
    queue = queue_of([same, other], "ab")
    assert queue.take_for_worker(None, [first]) is other
    assert queue.take_for_worker(None, [first]) is None
    log_a_step(tmp_path / "first")
    assert queue.take_for_worker(None, [first]) is same


def test_a_worker_goes_on_with_the_program_that_it_has(queue_of):
    settings = [(16, 1e-5), (32, 1e-5), (16, 2e-5), (32, 2e-5)]
    a, b, c, d = [
        job(name, train__batch_size=size, train__learning_rate=rate)
        for name, (size, rate) in zip("abcd", settings, strict=True)
    ]
    queue = queue_of([c, b, d], [""] * 3)
    assert queue.take_for_worker(None, [a]) is b
    assert queue.take_for_worker(b, []) is d
