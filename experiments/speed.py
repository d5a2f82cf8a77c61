"""humor-jax beside PyTorch on this machine, whatever its accelerator: every headline figure.

Each measurement is a process of its own, and they are timed in turn. Run nothing else meanwhile.
One that fails, or that the time limit cuts off, is recorded as not run, and the same command again
takes only those. `python -m experiments.speed_tables` builds the docs from the JSON file.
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

from experiments import speed_tables
from humor_jax.benchmark import suite, synthetic
from humor_jax.benchmark.cases import Case
from humor_jax.benchmark.turns import take_turns
from humor_jax.files import write_json
from humor_jax.runtime.allocator import restart_with_huge_pages

STAGES = ("precision", "train", "score", "large-batch", "choices", "recipe")
MOST_ERROR = 0.05  # Of bfloat16's loss and gradient, relative to float32's.
# What counts cannot settle. Each differs in one way from the `train` stage's own case.
CHOICES = {
    "scanned layers": {"scan_layers": True},
    "1 step a call": {"settings": {"train.steps_per_call": 1}},
    "16 steps a call": {"settings": {"train.steps_per_call": 16}},
    "1 shape": {"settings": {"train.shapes": 1}},
    "4 shapes": {"settings": {"train.shapes": 4}},
    "rows of 128": {"settings": {"train.row_length": 128}},
}


def command(module, *arguments):
    return [sys.executable, "-m", module, *map(str, arguments)]


def whole_recipe(arguments, seconds):
    """A `train` command's seconds, with every cache of ours empty and then warm."""
    taken = {}
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"HUMOR_JAX_CACHE": f"{folder}/cache"}
        env.pop("JAX_COMPILATION_CACHE_DIR", None)
        for name in "cold", "warm":
            started, left = time.perf_counter(), seconds and seconds - sum(taken.values())
            options = {"cwd": speed_tables.ROOT, "env": env, "timeout": left}
            try:
                subprocess.check_output([*arguments, f"--out={folder}/{name}"], **options)
            except subprocess.SubprocessError as error:
                return {"error": str(error)}
            taken[name] = time.perf_counter() - started
    return taken


def measurements(options, machine):
    """The command for each stage, precision and name."""
    cpu, encoder, data = machine["platform"] == "cpu", options.encoder, None
    if not options.real:
        encoder, data = str(synthetic.random_encoder(encoder)), str(synthetic.random_data())
    # The peer runs on CPUs and on CUDA.
    forms = ("eager", "compiled", "packed") if machine["platform"] != "tpu" else ()
    commands = {}

    def add(stage, name, case, *module):
        module = module or ["humor_jax.benchmark.measure"]
        commands[stage, case.precision, name] = command(*module, json.dumps(asdict(case)))

    for precision in options.precision or [machine["precision"]]:
        case = Case(encoder, data, precision, options.steps, rows=options.rows)
        case = replace(case, in_turn=options.together > 1)
        scoring = replace(case, scoring=True, steps=2 if cpu else 10)
        large = replace(case, batch_size=options.large_batch, steps=2)
        add("precision", "error", replace(case, precision="bfloat16"), "experiments.precision")
        compared = ("train", case, forms), ("score", scoring, forms[:2])
        for stage, own, peers in *compared, ("large-batch", large, forms[::2]):
            add(stage, "humor-jax", own)
            for form in peers:
                add(stage, form, own, "experiments.peer", form)
        for name, change in CHOICES.items():
            add("choices", name, replace(case, **change))
        settings = f"encoder.name={encoder}", "train.devices=1", f"train.precision={precision}"
        arguments = [f"--set={setting}" for setting in (*settings, *options.set)]
        arguments += [f"--data={data}"] if data else []
        commands["recipe", precision, "humor-jax"] = command(
            "humor_jax", "train", case.recipe, *arguments
        )
    stages = options.stages or STAGES[: 3 if cpu else None]
    # A shared CPU's speed drifts, so each peer follows us.
    order = sorted(commands, key=lambda key: (STAGES.index(key[0]), key[1]))
    return {key: commands[key] for key in order if key[0] in stages}


def measure(commands, together, deadline):
    """Each key with its result. A whole recipe has the machine to itself from start to end."""
    steps = [key for key in commands if key[0] != "recipe"]
    groups = [steps[first : first + together] for first in range(0, len(steps), together)]
    for group in groups + [[key] for key in commands if key not in steps]:
        seconds = deadline and deadline - time.monotonic()
        if deadline and seconds <= 0:
            return
        print(f"Timing: {'; '.join(map(', '.join, group))}", file=sys.stderr, flush=True)
        if group[0] in steps:
            results = take_turns([commands[key] for key in group], seconds, cwd=speed_tables.ROOT)
        else:
            results = [whole_recipe(commands[group[0]], seconds)]
        yield from zip(group, results, strict=True)


def main():
    started, parser = time.monotonic(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="roberta-base")
    parser.add_argument("--real", action="store_true", help="real weights and rows, not random")
    parser.add_argument(
        "--stages", nargs="+", choices=STAGES, help="default: on a CPU, the first 3"
    )
    parser.add_argument("--precision", nargs="+", choices=("float32", "bfloat16"))
    parser.add_argument("--steps", type=int, default=8, help="timings of a training step")
    parser.add_argument("--rows", type=int, help="dev rows to score; default: all")
    parser.add_argument("--large-batch", type=int, default=512)
    parser.add_argument("--set", action="append", default=[], help="for the whole recipe")
    parser.add_argument(
        "--together", type=int, help="how many compile at once; default: on a CPU 1, else cores/2"
    )
    parser.add_argument("--minutes", type=float, help="default: 9.5; on a CPU, no limit")
    parser.add_argument("--out", type=Path, help="default: experiments/results/speed-PLATFORM.json")
    options = parser.parse_args()

    machine = suite.describe_machine()
    cpu = machine["platform"] == "cpu"
    minutes = options.minutes or (None if cpu else 9.5)
    options.together = options.together or (1 if cpu else max(1, os.cpu_count() // 2))
    out = options.out or speed_tables.RESULTS / f"speed-{machine['platform']}.json"
    setting = {key: getattr(options, key) for key in ("encoder", "real", "steps", "rows")}
    results = json.loads(out.read_text()) if out.exists() else setting | machine
    if any(results[key] != value for key, value in setting.items()) or any(
        results[key] != machine[key] for key in ("hardware", "versions")
    ):
        sys.exit(f"{out} was measured elsewhere or otherwise. Remove it, or pass --out.")

    def rows(stage, precision):
        return results.setdefault("stages", {}).setdefault(stage, {}).setdefault(precision, {})

    missing = {
        key: arguments
        for key, arguments in measurements(options, machine).items()
        if rows(*key[:2]).setdefault(key[2], None) is None
    }
    write_json(out, results)
    for key, result in measure(dict(missing), options.together, minutes and started + 60 * minutes):
        if "error" in result:
            print(f"Not run: {', '.join(key)}: {result['error']}", file=sys.stderr)
            continue
        rows(*key[:2])[key[2]] = result
        del missing[key]
        write_json(out, results)
    print(speed_tables.section(results))
    errors = results["stages"].get("precision", {}).get("bfloat16", {}).get("error") or {}
    if not all(error < MOST_ERROR for error in errors.values()):
        sys.exit(f"bfloat16 differs from float32 by more than {MOST_ERROR:.0%}.")
    if missing:
        sys.exit(f"Not run: {'; '.join(map(', '.join, missing))}. The same command takes them up.")


if __name__ == "__main__":
    restart_with_huge_pages()  # The peer inherits them too.
    main()
