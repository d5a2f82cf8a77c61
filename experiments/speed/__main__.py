"""Time humor-jax beside PyTorch on this machine's CPU or accelerator. Run nothing else meanwhile.

--stages chooses among these measurements:

epoch        One whole epoch of Duluth's fine-tune, from starting the process to a saved model, with
             empty caches.
job          The same command with --epochs and --fraction, first with empty caches (cold) and then
             again (warm).
sweep        Several seeds of that job, each scored on test, with warm caches.
autotune     That job with train.autotune true and false.
train, score, large-batch
             Rows a second, once everything is compiled.
lora         Rows a second with LoRA, beside full tuning and beside PEFT, which must be installed.
choices      Rows a second with alternatives to an accelerator's default settings, such as unrolled
             layers or several steps in a call.

A measurement that fails, or that the time limit cuts off, is logged as not run. Repeating the
command runs only the missing ones. `python -m experiments.pages performance` writes the logged
figures into docs/performance.md.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from experiments import RESULTS, ROOT
from experiments.pages import performance
from experiments.speed import commands
from experiments.speed.commands import RECIPE, python
from experiments.speed.turns import take_turns
from humor_jax.benchmark import suite, synthetic
from humor_jax.benchmark.cases import Case
from humor_jax.data.sources import open_source
from humor_jax.files import write_json
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.runtime.allocator import restart_with_huge_pages

JOB_STAGES = ("epoch", "job", "sweep", "autotune")
STEP_STAGES = ("train", "score", "large-batch", "lora", "choices")
CPU_STAGES = ("epoch", "job", "sweep", "train", "score")
ACCELERATOR_STAGES = ("job", "sweep", "autotune", "train", "score", "large-batch", "choices")
LORA = {"lora.rank": 16, "lora.alpha": 32}
# Each of these changes one of the defaults that a run has on an accelerator.
CHOICES = {
    "unrolled layers": {"scan_layers": False},
    "8 steps a call": {"steps_per_call": 8},
    "2 shapes": {"shapes": 2},
    "4 shapes": {"shapes": 4},
    "rows of 128": {"row_length": 128},
}
AUTOTUNE = {"autotuned": {"autotune": True}, "not autotuned": {"autotune": False}}
LOOPS_IN_GRAPHS = "--xla_gpu_enable_command_buffer=+WHILE"
# An existing log is continued only if it was made with the same values of these options.
SETTINGS = ("encoder", "real", "steps", "rows", "fraction", "epochs", "seeds")


class Key(NamedTuple):
    stage: str
    precision: str
    system: str


def job_commands(case, options, platform, scratch):
    """Return the command for each stage and system. Each is timed from start to end."""
    source, config, seeds = open_source(case.data), case.config(), range(1, options.seeds + 1)
    whole, part = scratch / "whole", scratch / "part"
    for split in "train", "dev", "test":
        rows = source.read(1, split)
        commands.write_rows(whole / f"{split}.csv", rows, len(rows))
        commands.write_rows(part / f"{split}.csv", rows, int(len(rows) * options.fraction))
    grid = commands.write_grid(scratch / "grid.yaml", seeds)

    def ours(case, *arguments, data=part, epochs=options.epochs):
        settings = case.with_train(epochs=epochs).settings
        assignments = [f"--set={key}={value}" for key, value in settings.items()]
        return python("humor_jax", *arguments, f"--data={data}", *assignments)

    def theirs(*flags, data=part, epochs=options.epochs):
        settings = f"--data={data}", f"--precision={config.train.precision}", f"--epochs={epochs}"
        return python("experiments.speed.pytorch_job", config.encoder.name, *settings, *flags)

    found = {
        ("epoch", "humor-jax"): ours(case, "train", RECIPE, data=whole, epochs=1),
        ("job", "humor-jax"): ours(case, "train", RECIPE),
        ("sweep", "humor-jax"): ours(case, "sweep", grid, "--workers=1"),
    }
    for system, flags in {"eager": [], "compiled": ["--compiled"]}.items():
        if platform != "tpu":
            found["epoch", system] = theirs(*flags, data=whole, epochs=1)
            found["job", system] = theirs(*flags)
            found["sweep", system] = theirs(*flags, "--seeds", *seeds)
    for name, change in AUTOTUNE.items() if platform == "gpu" else ():
        found["autotune", f"humor-jax, {name}"] = ours(case.with_train(**change), "train", RECIPE)
    return found


def step_commands(case, options, platform):
    """Return the command for each stage and system. Each compiles, waits, and times itself."""

    def command(module, case, *arguments):
        return python(f"experiments.speed.{module}", *arguments, json.dumps(asdict(case)))

    # Edits of one headline share their context, which a good scorer encodes once.
    scoring = replace(case, settings=case.settings | {"views.feature": "context"}, scoring=True)
    scoring = replace(scoring, steps=2 if platform == "cpu" else 10)
    large = replace(case, steps=2).with_train(batch_size=options.large_batch)
    found = {}
    for stage, own, peers in (
        ("train", case, ["eager", "compiled", "packed"]),
        ("score", scoring, ["eager", "compiled"]),
        ("large-batch", large, ["eager", "packed"]),
        ("lora", replace(case, settings=case.settings | LORA), ["eager"]),
    ):
        found[stage, "humor-jax"] = command("step", own)
        for peer in peers if platform != "tpu" else ():
            found[stage, peer] = command("pytorch_step", own, peer)
    found["lora", "humor-jax, full tuning"] = command("step", case)
    for name, change in (CHOICES | (AUTOTUNE if platform == "gpu" else {})).items():
        found["choices", name] = command("step", case.with_train(**change))
    if platform == "gpu":
        flags = f"XLA_FLAGS={os.environ.get('XLA_FLAGS', '')} {LOOPS_IN_GRAPHS}"
        found["choices", "`+WHILE` command buffers"] = ["env", flags, *command("step", case)]
    return found


def measurements(options, machine, scratch):
    """Return every command by its `Key`, in the order in which they are to run.

    The PyTorch commands come right after the matching humor-jax one, since a CPU's speed drifts.
    """
    if options.real:
        encoder, data = HuggingFaceFolder.find(options.encoder).folder, None
    else:
        encoder, data = synthetic.random_encoder(options.encoder), str(synthetic.random_data())
    platform, found = machine["platform"], {}
    for precision in options.precision or [machine["precision"]]:
        case = Case(RECIPE, {"encoder.name": str(encoder)}, data, options.steps, rows=options.rows)
        case = case.with_train(precision=precision, devices=1)
        own = job_commands(case, options, platform, scratch) | step_commands(
            case, options, platform
        )
        found |= {Key(stage, precision, system): own[stage, system] for stage, system in own}
    stages = options.stages or (CPU_STAGES if platform == "cpu" else ACCELERATOR_STAGES)
    return {key: found[key] for stage in stages for key in found if key.stage == stage}


def time_job(key, command, scratch, deadline):
    # A sweep starts with the caches that the job left. The epoch has empty ones of its own.
    name = f"{key.precision} {key.system}" + " epoch" * (key.stage == "epoch")
    caches = scratch / name.replace(" ", "-")

    def seconds():
        return commands.seconds(command, caches, deadline=deadline)

    try:
        if key.stage == "epoch":
            return {"cold": seconds()}
        if key.stage != "sweep":
            return {"cold": seconds(), "warm": seconds()}
        if not caches.exists():  # The job, which fills them, was not run by this command.
            seconds()
        return {"sweep": seconds()}
    except subprocess.SubprocessError as error:
        return {"error": str(error)}


def measure(wanted, together, scratch, deadline):
    """Yield each key with its result. A job runs alone, but steps compile in groups."""
    steps = [key for key in wanted if key.stage in STEP_STAGES]
    groups = [[key] for key in wanted if key not in steps]
    groups += [steps[first : first + together] for first in range(0, len(steps), together)]
    for group in groups:
        left = deadline and deadline - time.monotonic()
        if deadline and left <= 0:
            return
        print(f"Timing: {'; '.join(map(', '.join, group))}", file=sys.stderr, flush=True)
        if group[0] in steps:
            results = take_turns([wanted[key] for key in group], left, cwd=ROOT)
        else:
            results = [time_job(group[0], wanted[group[0]], scratch, deadline)]
        yield from zip(group, results, strict=True)


def parse_options(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--encoder", default="roberta-base")
    add("--real", action="store_true", help="real weights and rows, not random ones")
    add("--stages", nargs="+", choices=JOB_STAGES + STEP_STAGES, help=f"on a CPU: {CPU_STAGES}")
    add("--precision", nargs="+", choices=("float32", "bfloat16"))
    add("--fraction", type=float, default=1.0, help="the share of the rows that a job uses")
    add("--epochs", type=int, default=3, help="the epochs of a job")
    add("--seeds", type=int, default=8, help="the seeds of the sweep: two or more")
    add("--steps", type=int, default=8, help="how many training steps are timed")
    add("--rows", type=int, help="dev rows for the score stage; default: all")
    add("--large-batch", type=int, default=512)
    add("--together", type=int, help="steps that compile at once; default: cores/2, on a CPU 1")
    add("--minutes", type=float, help="default: 9.5; on a CPU, no limit")
    add("--out", type=Path, help="default: experiments/results/speed-PLATFORM-ENCODER.json")
    return parser.parse_args(arguments)


def open_log(path, options, machine):
    facts = {name: getattr(options, name) for name in SETTINGS} | machine
    log = json.loads(path.read_text()) if path.exists() else facts | {"stages": {}}
    if any(log.get(name) != facts[name] for name in (*SETTINGS, "hardware", "versions")):
        sys.exit(f"{path} is from another machine or other options. Remove it, or pass --out.")
    return log


def main(options, machine, scratch):
    cpu = machine["platform"] == "cpu"
    minutes = options.minutes or (None if cpu else 9.5)
    deadline = minutes and time.monotonic() + 60 * minutes
    together = options.together or (1 if cpu else max(1, os.cpu_count() // 2))
    name = f"speed-{machine['platform']}-{Path(options.encoder).name}.json"
    log = open_log(out := options.out or RESULTS / name, options, machine)

    def systems(key):
        return log["stages"].setdefault(key.stage, {}).setdefault(key.precision, {})

    wanted = measurements(options, machine, scratch)
    missing = {k: wanted[k] for k in wanted if not systems(k).setdefault(k.system, None)}
    write_json(out, log)
    for key, result in measure(dict(missing), together, scratch, deadline):
        if "error" in result:
            print(f"Not run: {', '.join(key)}: {result['error']}", file=sys.stderr)
            continue
        systems(key)[key.system] = result
        del missing[key]
        write_json(out, log)
    print(*filter(None, (table(log) for table in performance.TABLES.values())), sep="\n")
    if missing:
        sys.exit(f"Not run: {'; '.join(map(', '.join, missing))}. Repeat the command to time them.")


if __name__ == "__main__":
    restart_with_huge_pages()  # The PyTorch processes inherit the setting too.
    with tempfile.TemporaryDirectory() as folder:
        main(parse_options(), suite.describe_machine(), Path(folder))
