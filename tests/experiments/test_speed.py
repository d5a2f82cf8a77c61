import json
import sys

import pytest

from experiments.speed import __main__ as speed
from humor_jax.config.recipes import load_recipe
from humor_jax.data.sources import SAMPLE

MACHINE = {"precision": "float32", "hardware": "A", "versions": {}, "ceiling_flops": {"float32": 1}}
SMALL = ["--encoder=tiny", "--fraction=0.002", "--epochs=1", "--seeds=2", "--steps=1"]


def measurements(platform, scratch):
    return speed.measurements(speed.parse_options(SMALL), MACHINE | {"platform": platform}, scratch)


@pytest.mark.slow
def test_what_the_time_limit_cuts_off_is_not_run_and_is_taken_up_again(
    tmp_path, capsys, monkeypatch
):
    pytest.importorskip("torch")
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")  # Compiling would take minutes.
    out, machine = tmp_path / "speed.json", MACHINE | {"platform": "cpu"}
    arguments = [*SMALL, f"--out={out}", "--stages", "train"]
    with pytest.raises(SystemExit, match="Repeat the command"):
        speed.main(speed.parse_options([*arguments, "job", "--minutes=1e-9"]), machine, tmp_path)
    assert "| PyTorch         | float32   | not run |" in capsys.readouterr().out

    log, kept = json.loads(out.read_text()), {"rows_per_second": 32.0}
    log["stages"]["train"]["float32"] |= dict.fromkeys(["humor-jax", "eager", "compiled"], kept)
    out.write_text(json.dumps(log))
    speed.main(speed.parse_options(arguments), machine, tmp_path)
    systems = json.loads(out.read_text())["stages"]["train"]["float32"]
    assert systems["eager"] == kept and all(systems.values())


def test_a_job_is_timed_with_empty_caches_and_then_with_its_own(tmp_path):
    program = """
import os, sys
assert "JAX_COMPILATION_CACHE_DIR" not in os.environ
with open(sys.argv[1], "a") as log:
    print(os.path.exists(os.environ["HUMOR_JAX_CACHE"]), file=log)
os.makedirs(os.environ["HUMOR_JAX_CACHE"], exist_ok=True)
"""
    command = [sys.executable, "-c", program, tmp_path / "log"]
    for stage, system in ("job", "a"), ("sweep", "a"), ("sweep", "b"):
        result = speed.time_job(speed.Key(stage, "float32", system), command, tmp_path, None)
        assert list(result) == (["cold", "warm"] if stage == "job" else ["sweep"])
    assert (tmp_path / "log").read_text().split() == ["False", "True", "True", "False", "True"]


@pytest.mark.slow
def test_a_gpus_commands_are_ones_that_humor_jax_takes(cli, tmp_path):
    found = measurements("gpu", tmp_path)
    job = found["autotune", "float32", "humor-jax, autotuned"]
    assert "rmse" in cli(*job[3:], f"--out={tmp_path}/run").out
    sweep = found["sweep", "float32", "humor-jax"]
    assert len(cli(*sweep[3:], f"--out={tmp_path}/sweep", "--dry-run").out.splitlines()) == 2
    steps = [command for key, command in found.items() if key.stage == "choices"]
    assert all(speed.Case(**json.loads(command[-1])).config() for command in steps)
    assert sum("+WHILE" in command[1] for command in steps) == 1


def test_pytorchs_job_has_the_recipes_settings_and_starts_each_seed_afresh(
    encoders, tmp_path, capsys
):
    pytest.importorskip("torch")
    from experiments.speed import pytorch_job as job

    train = load_recipe(speed.RECIPE).train
    assert (train.batch_size, train.learning_rate) == (job.BATCH_SIZE, job.LEARNING_RATE)
    assert (train.clip_norm, train.validations_per_epoch) == (
        job.CLIP_NORM,
        job.VALIDATIONS_PER_EPOCH,
    )
    for split in "train", "dev", "test":
        (tmp_path / f"{split}.csv").write_bytes((SAMPLE / "dev.csv").read_bytes())
    arguments = [encoders["roberta"], f"--data={tmp_path}", f"--out={tmp_path}/out", "--epochs=1"]
    job.main([*arguments, "--precision=float32", "--seeds", "1", "2", "1"])
    first, second, again = map(json.loads, capsys.readouterr().out.splitlines())
    assert first == again and first["rmse"] != second["rmse"]
    assert first["test_rmse"] == first["rmse"]  # The two files are the same.
