"""The real worker around a stand-in for training, so that it starts without JAX."""

import logging
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import humor_jax
from humor_jax.sweeps import worker


def serve(parent, environment):
    host = SimpleNamespace(prepare=lambda: None, log=logging.getLogger("humor_jax"))
    humor_jax.runtime.host = sys.modules["humor_jax.runtime.host"] = host
    sys.modules["humor_jax.pretrained.opening"] = SimpleNamespace(reusing_encoders=nullcontext)
    sys.modules["humor_jax.stages.series"] = SimpleNamespace(Series=Series)
    sys.modules["humor_jax.sweeps.scores"] = SimpleNamespace(rows_for=None, score=None)
    worker.serve(parent, environment)


class Series(ThreadPoolExecutor):
    def train(self, recipe, data, out):
        act(out)
        return self.submit(conclude, out)


def wait_for(path):
    deadline = time.monotonic() + 60
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def conclude(out):
    if out.name == "slow-disk":
        wait_for(out.parent / "next/device")
        raise humor_jax.HumorJaxError("The disk is full.")


def act(out):
    """Do what the folder's name says."""

    def save(number, _):
        (out / "saved").touch()
        raise humor_jax.Interrupted("Saved.", number)

    signal.signal(signal.SIGTERM, save)
    out.mkdir()
    (out / "device").write_text(os.environ["DEVICE"])
    if out.name == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if out.name == "mistake":
        raise humor_jax.HumorJaxError("A mistake.")
    if out.name == "signal":
        wait_for(out.parent / "wait/device")
        os.kill(os.getppid(), signal.SIGTERM)
    if out.name in ("signal", "wait"):
        time.sleep(60)
