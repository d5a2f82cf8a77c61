"""Real processes that are killed, run out of room, or meet each other."""

import json
import signal
import socket

import pytest

import humor_jax
from humor_jax.runs.stored import open_stored
from tests.support import (
    NO_DROPOUT,
    as_arguments,
    assert_close,
    assert_identical,
    finish,
    history,
    small,
    start,
    wait_for,
)

FINETUNE, FROZEN = "duluth-roberta-finetune", "duluth-roberta-frozen"

# Each of these runs in the child before the command does.
SLOW_STEPS = """
import time
from humor_jax.training.monitor import Monitor
add = Monitor.add
Monitor.add = lambda *arguments: time.sleep(0.3) or add(*arguments)
"""
SIGNAL = """
import os
from humor_jax.training.monitor import Monitor
add = Monitor.add
def once(*arguments):
    Monitor.add = add
    os.kill(os.getpid(), {number:d})
    add(*arguments)
Monitor.add = once
"""
KILL_BEFORE_RENAME = """
import os, re, signal
def dying(rename):
    def call(source, target, **options):
        if re.search({pattern!r}, str(target)):
            os.kill(os.getpid(), signal.SIGKILL)
        return rename(source, target, **options)
    return call
os.rename, os.replace = dying(os.rename), dying(os.replace)
"""
FULL_DISK = """
import os, resource, sys
sys.dont_write_bytecode = True  # It would be cut short too, as would compiled programs.
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
"""


@pytest.fixture
def command(encoders, tmp_path):
    def arguments(recipe=FINETUNE, out="run", overrides=(), **changes):
        settings = small(recipe, encoders, **changes) | dict(overrides)
        settings = {key: value for key, value in settings.items() if value is not None}
        return ["train", recipe, "--out", tmp_path / out, *as_arguments(settings)]

    return arguments


@pytest.fixture(scope="module")
def unbroken(encoders, tmp_path_factory):
    """From a process like the others here: this one's extra devices change the order of sums."""
    run = tmp_path_factory.mktemp("unbroken")
    finish(start("train", FINETUNE, "--out", run, *as_arguments(small(FINETUNE, encoders))))
    return run


def assert_same_run(run, unbroken):
    assert_identical(open_stored(run).params, open_stored(unbroken).params)
    assert history(run) == history(unbroken)


def summary(run):
    return json.loads((run / "summary.json").read_text())


@pytest.mark.slow
def test_a_kill_during_a_checkpoint(command, unbroken, tmp_path):
    prelude = SLOW_STEPS + KILL_BEFORE_RENAME.format(pattern="latest/[69]$")
    arguments = command(train__checkpoint_every=3)
    finish(start(*arguments, prelude=prelude), -signal.SIGKILL)
    finish(start(*arguments))
    assert_same_run(tmp_path / "run", unbroken)


@pytest.mark.slow
def test_each_signal_saves_and_stops(command, unbroken, tmp_path):
    for number in signal.SIGTERM, signal.SIGINT:
        _, err = finish(start(*command(), prelude=SIGNAL.format(number=number)), 128 + number)
        assert "saved at step" in err
    finish(start(*command()))
    assert f"saved at step {summary(tmp_path / 'run')['resumed_from']} of 10" in err
    assert_same_run(tmp_path / "run", unbroken)


@pytest.mark.slow
def test_a_kill_during_a_cache_write(command, runs, tmp_path, cli, cache):
    prelude = KILL_BEFORE_RENAME.format(pattern=r"features/.*safetensors$")
    finish(start(*command(FROZEN), prelude=prelude), -signal.SIGKILL)
    assert not list(cache.glob("features/*/*.safetensors"))
    cli(*command(FROZEN))
    assert_close(open_stored(tmp_path / "run").params, open_stored(runs(FROZEN)).params, 1e-4)


@pytest.mark.slow
def test_two_processes_share_one_cache(command, tmp_path, cache):
    for process in [start(*command(FROZEN, out)) for out in "ab"]:
        finish(process)
    assert_same_run(tmp_path / "a", tmp_path / "b")


@pytest.mark.slow
def test_a_kill_during_an_export_leaves_no_export(runs, tmp_path, cli):
    arguments = "export", runs(FINETUNE), tmp_path / "out"
    prelude = KILL_BEFORE_RENAME.format(pattern=r"humor_jax\.json$")
    finish(start(*arguments, prelude=prelude), -signal.SIGKILL)
    assert not (tmp_path / "out").exists()
    cli(*arguments)
    expected = summary(runs(FINETUNE))
    expected["encoder"]["name"] = "roberta"  # An export keeps only the last name of a path.
    assert humor_jax.load(tmp_path / "out").summary == expected


@pytest.mark.slow
def test_a_full_disk_during_an_export(runs, tmp_path):
    _, err = finish(start("export", runs(FINETUNE), tmp_path / "out", prelude=FULL_DISK), 2)
    assert "Could not write" in err and "Traceback" not in err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_full_disk_during_training(command, unbroken, tmp_path):
    _, err = finish(start(*command(), prelude=FULL_DISK), 2)
    assert "Could not write" in err and "checkpoints" in err and "Traceback" not in err
    finish(start(*command()))
    assert_same_run(tmp_path / "run", unbroken)


@pytest.fixture
def start_two():
    processes = []

    def run(arguments, prelude=""):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        cluster = "--coordinator", address, "--processes", 2, "--process-id"
        processes.extend(start(*arguments, *cluster, index, prelude=prelude) for index in (0, 1))
        return processes

    yield run
    for process in processes:  # One that has lost its partner would wait for minutes.
        process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [FINETUNE, FROZEN])
def test_two_processes_train_what_one_does(command, start_two, tmp_path, cli, recipe):
    cli(*command(recipe, "one", NO_DROPOUT))
    leader, other = start_two(command(recipe, "two", NO_DROPOUT, train__devices=None))
    assert "rmse" in finish(leader)[0]
    assert "rmse" not in finish(other)[0]
    assert_close(history(tmp_path / "two"), history(tmp_path / "one"), 1e-4)


@pytest.mark.slow
def test_sigterm_to_one_process_stops_both_and_one_device_resumes(
    command, start_two, tmp_path, cli
):
    processes = start_two(command(overrides=NO_DROPOUT, train__devices=None), SLOW_STEPS)
    log = tmp_path / "run/metrics.jsonl"
    wait_for(lambda: log.exists() and log.read_text(), processes[0])
    processes[1].terminate()
    messages = [finish(process, 143)[1] for process in processes]
    cli(*command(overrides=NO_DROPOUT))
    step = summary(tmp_path / "run")["resumed_from"]
    assert all(f"saved at step {step} of 10" in message for message in messages)
    cli(*command(FINETUNE, "one", NO_DROPOUT))
    assert_close(history(tmp_path / "run"), history(tmp_path / "one"), 1e-4)
