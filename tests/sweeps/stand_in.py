"""The real worker around a stand-in for training, so that it starts without JAX."""

import logging
import os
import signal
import sys
import time
from types import SimpleNamespace

import humor_jax
from humor_jax.sweeps import worker


def serve(parent, environment):
    host = SimpleNamespace(prepare=lambda: None, log=logging.getLogger("humor_jax"))
    humor_jax.runtime.host = sys.modules["humor_jax.runtime.host"] = host
    sys.modules["humor_jax.stages.recipe"] = SimpleNamespace(train_recipe=act)
    worker.serve(parent, environment)


def act(recipe, data, out):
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
        deadline = time.monotonic() + 60
        while not (out.parent / "wait/device").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        os.kill(os.getppid(), signal.SIGTERM)
    if out.name in ("signal", "wait"):
        time.sleep(60)
