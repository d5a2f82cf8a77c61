"""A real process that is killed, on whichever device the tests run on."""

import json
import signal

import pytest

from tests.support import as_arguments, finish, small, start, wait_for
from tests.training.test_faults import FINETUNE, SLOW_STEPS, assert_same_run


@pytest.mark.slow
def test_sigkill_and_a_restart_end_bit_for_bit_where_an_unbroken_run_does(encoders, tmp_path, cli):
    command = "train", FINETUNE, *as_arguments(small(FINETUNE, encoders))
    finish(start(*command, "--out", tmp_path / "unbroken"))
    run = tmp_path / "run"
    arguments = *command, "--out", run, "--set", "train.checkpoint_every=3"
    process = start(*arguments, prelude=SLOW_STEPS)
    wait_for((run / "checkpoints/latest/3").exists, process)
    process.send_signal(signal.SIGSTOP)
    assert "Another process is training" in cli(*arguments, status=2).err
    process.kill()
    finish(process, -signal.SIGKILL)
    finish(start(*arguments))
    assert json.loads((run / "summary.json").read_text())["resumed_from"] in (3, 6, 9)
    assert_same_run(run, tmp_path / "unbroken")
