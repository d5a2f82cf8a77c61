"""humor-jax beside PyTorch on this machine, whatever its accelerator. Run nothing else meanwhile.

job          Duluth's fine-tune, from the start of the process to a saved model: with empty caches
             (cold), and then again (warm).
sweep        Several seeds of it, each scored on test, with warm caches.
autotune     The job with train.autotune true and false.
train, score, large-batch
             Rows a second, once everything is compiled.
choices      The same for settings that counts cannot decide.

A measurement that fails, or that the time limit cuts off, is logged as not run, and the same
command again takes only those. `python -m experiments.pages performance` publishes the log.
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

JOB_STAGES = ("job", "sweep", "autotune")
STEP_STAGES = ("train", "score", "large-batch", "choices")
CPU_STAGES = ("job", "sweep", "train", "score")
# Each changes one of the recipe's defaults on an accelerator.
CHOICES = {
    "unrolled layers": {"scan_layers": False},
    "8 steps a call": {"steps_per_call": 8},
    "2 shapes": {"shapes": 2},
    "4 shapes": {"shapes": 4},
    "rows of 128": {"row_length": 128},
}
AUTOTUNE = {"autotuned": {"autotune": True}, "not autotuned": {"autotune": False}}
LOOPS_IN_GRAPHS = "--xla_gpu_enable_command_buffer=+WHILE"
# A log is taken up again only if these are the same.
SETTINGS = ("encoder", "real", "steps", "rows", "fraction", "epochs", "seeds")


class Key(NamedTuple):
    stage: str
    precision: str
    system: str


def job_commands(case, options, platform, scratch):
    """The command for each stage and system, to be timed whole."""
    source, data = open_source(case.data), scratch / "data"
    for split in "train", "dev", "test":
        rows = source.read(1, split)
        commands.write_rows(data / f"{split}.csv", rows, int(len(rows) * options.fraction))
    seeds, case = range(1, options.seeds + 1), case.with_train(epochs=options.epochs)
    grid = commands.write_grid(scratch / "grid.yaml", seeds)

    def ours(case, *arguments):
        settings = [f"--set={key}={value}" for key, value in case.settings.items()]
        return python("humor_jax", *arguments, f"--data={data}", *settings)

    found = {
        ("job", "humor-jax"): ours(case, "train", RECIPE),
        ("sweep", "humor-jax"): ours(case, "sweep", grid, "--workers=1"),
    }
    config = case.config()
    peer = python("experiments.speed.pytorch_job", config.encoder.name, f"--data={data}")
    peer += [f"--precision={config.train.precision}", f"--epochs={options.epochs}"]
    for system, flags in {"eager": [], "compiled": ["--compiled"]}.items():
        if platform != "tpu":
            found["job", system] = [*peer, *flags]
            found["sweep", system] = [*peer, *flags, "--seeds", *map(str, seeds)]
    for name, change in AUTOTUNE.items() if platform == "gpu" else ():
        found["autotune", f"humor-jax, {name}"] = ours(case.with_train(**change), "train", RECIPE)
    return found


def step_commands(case, options, platform):
    """The command for each stage and system, which compiles, waits its turn and times itself."""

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
    ):
        found[stage, "humor-jax"] = command("step", own)
        for peer in peers if platform != "tpu" else ():
            found[stage, peer] = command("pytorch_step", own, peer)
    for name, change in (CHOICES | (AUTOTUNE if platform == "gpu" else {})).items():
        found["choices", name] = command("step", case.with_train(**change))
    if platform == "gpu":
        flags = f"XLA_FLAGS={os.environ.get('XLA_FLAGS', '')} {LOOPS_IN_GRAPHS}"
        found["choices", "`+WHILE` command buffers"] = ["env", flags, *command("step", case)]
    return found


def measurements(options, machine, scratch):
    """Every command by its key, in order. A shared CPU's speed drifts, so peers follow us."""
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
    stages = options.stages or (CPU_STAGES if platform == "cpu" else JOB_STAGES + STEP_STAGES)
    return {key: found[key] for stage in stages for key in found if key.stage == stage}


def time_job(key, command, scratch, deadline):
    caches = scratch / f"{key.precision} {key.system}".replace(" ", "-")

    def seconds():
        return commands.seconds(command, caches, deadline=deadline)

    try:
        if key.stage != "sweep":
            return {"cold": seconds(), "warm": seconds()}
        if not caches.exists():  # The job, which fills them, was not run by this command.
            seconds()
        return {"sweep": seconds()}
    except subprocess.SubprocessError as error:
        return {"error": str(error)}


def measure(wanted, together, scratch, deadline):
    """Each key with its result. A job has the machine to itself, but steps compile in groups."""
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
    add("--fraction", type=float, default=1.0, help="of each split's rows, for a job")
    add("--epochs", type=int, default=3, help="of a job")
    add("--seeds", type=int, default=8, help="of the sweep: two or more")
    add("--steps", type=int, default=8, help="timings of a training step")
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
        sys.exit(f"{path} was measured elsewhere or otherwise. Remove it, or pass --out.")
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
    print(*filter(None, [performance.job_table(log), performance.step_table(log)]), sep="\n")
    if missing:
        sys.exit(f"Not run: {'; '.join(map(', '.join, missing))}. The same command takes them up.")


if __name__ == "__main__":
    restart_with_huge_pages()  # The peers inherit them too.
    with tempfile.TemporaryDirectory() as folder:
        main(parse_options(), suite.describe_machine(), Path(folder))
