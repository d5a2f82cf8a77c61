"""The real worker loop around a stand-in for training, so that its jobs compile nothing."""

import logging
import os
import signal
import sys
import time
from contextlib import nullcontext
from types import SimpleNamespace

import humor_jax
from humor_jax.sweeps import worker


def serve(parent, environment):
    if environment["DEVICE"] == "slow to start":
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(600)
    host = SimpleNamespace(prepare=lambda: None, log=logging.getLogger("humor_jax"))
    humor_jax.runtime.host = sys.modules["humor_jax.runtime.host"] = host
    sys.modules["humor_jax.pretrained.opening"] = SimpleNamespace(reusing_encoders=nullcontext)
    sys.modules["humor_jax.sweeps.runner"] = SimpleNamespace(run_job=run_job)
    sys.modules["humor_jax.sweeps.sources"] = SimpleNamespace(Sources=lambda data: None)
    worker.serve(parent, environment)


def wait_for(path):
    deadline = time.monotonic() + 60
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def run_job(job, sources, sweep):
    """Do what the name of the cell's folder says."""
    out = sweep / job.cell.folder

    def save(number, _):
        (out / "saved").touch()
        raise humor_jax.Interrupted("Saved.", number)

    def press_again(*_):
        os.kill(os.getppid(), signal.SIGINT)

    signal.signal(signal.SIGTERM, press_again if out.name == "stuck" else save)
    out.mkdir()
    (out / "device").write_text(os.environ["DEVICE"])
    if out.name == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if out.name == "mistake":
        return SimpleNamespace(error="A mistake.")
    if out.name == "signal":
        wait_for(out.parent / "wait/device")
        os.kill(os.getppid(), signal.SIGTERM)
    if out.name == "stuck":
        os.kill(os.getppid(), signal.SIGINT)
    if out.name in ("signal", "wait", "stuck"):
        time.sleep(600)
    return SimpleNamespace(error=None)
