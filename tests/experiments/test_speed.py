import json
import os
import subprocess
import sys

import pytest

from experiments.speed import STAGES
from tests.support import ROOT


def test_the_accelerator_command_produces_every_figure(tmp_path):
    pytest.importorskip("torch")
    command = [sys.executable, "-m", "experiments.speed", "--encoder=tiny", "--steps=1", "--rows=8"]
    command += ["--large-batch=40", "--set=data.limit=32", "--set=train.epochs=1"]
    command += [f"--out={tmp_path / 'speed.json'}", "--stages", *STAGES]
    # Inductor takes minutes to compile for a CPU, however small the model.
    env = os.environ | {"TORCHDYNAMO_DISABLE": "1"}
    table = subprocess.check_output(command, cwd=ROOT, env=env, text=True)
    results = json.loads((tmp_path / "speed.json").read_text())
    assert set(STAGES) <= results.keys() and 0 < results["precision"]["gradient"] < 0.05
    assert "PyTorch, packed" in table and "warm compilation cache" in table
