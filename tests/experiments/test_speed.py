import json
import os
import subprocess
import sys
from argparse import Namespace

import pytest

from experiments import speed_tables
from experiments.speed import measurements, whole_recipe
from tests.support import ROOT


def speed(out, *arguments):
    command = [sys.executable, "-m", "experiments.speed", "--encoder=tiny", "--steps=1", "--rows=8"]
    command += [f"--out={out}", *arguments]
    # Inductor takes minutes to compile for a CPU, however small the model.
    env = os.environ | {"TORCHDYNAMO_DISABLE": "1"}
    return subprocess.run(command, cwd=ROOT, env=env, text=True, capture_output=True)


def test_what_the_time_limit_cuts_off_is_not_run_and_is_taken_up_again(tmp_path):
    pytest.importorskip("torch")
    out = tmp_path / "speed.json"
    cut = speed(out, "--minutes=0.001", "--stages", "train", "choices", "large-batch")
    assert cut.returncode == 1 and "The same command takes them up" in cut.stderr
    assert cut.stdout.count("not run") == 13

    # Rows that are there stay, which spares this test all but one of the stage's four.
    results, kept = json.loads(out.read_text()), {"step_seconds": 1.0, "rows_per_second": 32.0}
    results["stages"]["train"]["float32"] |= dict.fromkeys(["humor-jax", "eager", "compiled"], kept)
    out.write_text(json.dumps(results))
    again = speed(out, "--stages", "precision", "train")
    assert again.returncode == 0, again.stderr
    stages = json.loads(out.read_text())["stages"]
    assert 0 < stages["precision"]["bfloat16"]["error"]["gradient"] < 0.05
    assert stages["train"]["float32"]["eager"] == kept and all(stages["train"]["float32"].values())


def test_the_whole_recipe_is_a_command_that_trains(cli, encoders, tmp_path):
    options = Namespace(encoder=str(encoders["roberta"]), real=True, stages=["recipe"], together=1)
    vars(options).update(precision=None, steps=1, rows=8, large_batch=8)
    options.set = ["data.sample=true", "train.epochs=1", "train.shapes=1"]
    (command,) = measurements(options, {"platform": "cpu", "precision": "float32"}).values()
    assert "rmse" in cli(*command[3:], f"--out={tmp_path}/run").out


def test_the_whole_recipe_is_timed_with_empty_caches_and_then_with_its_own():
    program = """
import os, sys
assert "JAX_COMPILATION_CACHE_DIR" not in os.environ
assert os.path.exists(cache := os.environ["HUMOR_JAX_CACHE"]) == sys.argv[1].endswith("warm")
os.makedirs(cache, exist_ok=True)
"""
    taken = whole_recipe([sys.executable, "-c", program], None)
    results = json.loads((speed_tables.RESULTS / "speed-cpu.json").read_text())
    results["stages"] = {"recipe": {"float32": {"humor-jax": taken}}}
    assert list(taken) == ["cold", "warm"]
    assert "with a warm compilation cache" in speed_tables.section(results)


def test_the_manual_shows_the_recorded_timings():
    assert speed_tables.page() == speed_tables.PAGE.read_text()
