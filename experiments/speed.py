"""humor-jax beside PyTorch on this machine, whatever its accelerator: every headline figure.

Each measurement is a process of its own, and they run in turn. Run nothing else meanwhile. One
that fails, or that the time limit cuts off, is recorded as not run, and the same command again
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
from functools import partial
from pathlib import Path

from experiments import speed_tables
from humor_jax.allocator import restart_with_huge_pages
from humor_jax.benchmark import suite, synthetic
from humor_jax.benchmark.cases import Case

STAGES = ("precision", "train", "score", "recipe", "choices", "large-batch")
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


def run_module(module, *arguments, seconds, env=None):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    options = {"cwd": speed_tables.ROOT, "env": env, "timeout": seconds}
    return subprocess.check_output(command, text=True, **options)


def run_case(module, case, *arguments, seconds):
    printed = run_module(module, *arguments, json.dumps(asdict(case)), seconds=seconds)
    result = json.loads(printed.splitlines()[-1])
    if "error" in result:
        raise subprocess.SubprocessError(result["error"])
    return result


def whole_recipe(case, overrides, seconds):
    """Duluth's best row, from the command line, with the compilation cache empty and then warm."""
    settings = [f"encoder.name={case.encoder}", "train.devices=1", *overrides]
    arguments = [word for setting in settings for word in ("--set", setting)]
    arguments += ["--data", case.data] if case.data else []
    taken = {}
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/compiled"}
        env["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        for name in "cold", "warm":
            started, left = time.perf_counter(), seconds and seconds - sum(taken.values())
            command = "train", case.recipe, f"--out={folder}/{name}", *arguments
            run_module("humor_jax", *command, seconds=left, env=env)
            taken[name] = time.perf_counter() - started
    return taken


def measurements(options, machine):
    """By stage, precision and name: a function of the seconds that it may take."""
    cpu, encoder, data = machine["platform"] == "cpu", options.encoder, None
    if not options.real:
        encoder, data = str(synthetic.random_encoder(encoder)), str(synthetic.random_data())
    # The peer runs on CPUs and on CUDA.
    forms = ("eager", "compiled", "packed") if machine["platform"] != "tpu" else ()
    ours, peers = {}, {}
    for precision in options.precision or [machine["precision"]]:
        case = Case(encoder, data, precision, options.steps, rows=options.rows)
        scoring = replace(case, scoring=True, steps=2 if cpu else 5)
        timed = {
            ("train", "humor-jax"): case,
            ("score", "humor-jax"): scoring,
            **{("choices", name): replace(case, **change) for name, change in CHOICES.items()},
            ("large-batch", "humor-jax"): replace(case, batch_size=options.large_batch),
        }
        for (stage, name), own in timed.items():
            ours[stage, precision, name] = partial(run_case, "humor_jax.benchmark.measure", own)
        settings = [f"train.precision={precision}", *options.set]
        ours["recipe", precision, "humor-jax"] = partial(whole_recipe, case, settings)
        ours["precision", "bfloat16", "error"] = partial(run_case, "experiments.precision", case)
        for stage, own, known in ("train", case, forms), ("score", scoring, forms[:2]):
            for form in known:
                peers[stage, precision, form] = partial(run_case, "experiments.peer", own, form)
    stages = options.stages or STAGES[: 3 if cpu else None]
    # A shared CPU's speed drifts, so there each peer follows us. Elsewhere they compile longest.
    order = sorted(
        [*ours, *peers], key=lambda k: (not cpu and k in peers, STAGES.index(k[0]), k[1])
    )
    return {key: (ours | peers)[key] for key in order if key[0] in stages}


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
    parser.add_argument("--minutes", type=float, help="default: 9.5; on a CPU, no limit")
    parser.add_argument("--out", type=Path, help="default: experiments/results/speed-PLATFORM.json")
    options = parser.parse_args()

    machine = suite.describe_machine()
    minutes = options.minutes or (None if machine["platform"] == "cpu" else 9.5)
    out = options.out or speed_tables.RESULTS / f"speed-{machine['platform']}.json"
    setting = {key: getattr(options, key) for key in ("encoder", "real", "steps", "rows")}
    results = json.loads(out.read_text()) if out.exists() else setting | machine
    if any(results[key] != value for key, value in setting.items()) or any(
        results[key] != machine[key] for key in ("hardware", "versions")
    ):
        sys.exit(f"{out} was measured elsewhere or otherwise. Remove it, or pass --out.")
    missing = []
    for (stage, precision, name), measure in measurements(options, machine).items():
        rows = results.setdefault("stages", {}).setdefault(stage, {}).setdefault(precision, {})
        left = minutes and started + 60 * minutes - time.monotonic()
        if rows.setdefault(name, None) is None and (left is None or left > 0):
            print(f"Timing: {stage}, {precision}, {name}", file=sys.stderr, flush=True)
            try:
                rows[name] = measure(seconds=left)
            except subprocess.SubprocessError as error:
                print(f"Not run: {error}", file=sys.stderr)
        missing += [] if rows[name] else [f"{stage}, {name}"]
        out.write_text(json.dumps(results, indent=1) + "\n")
    print(speed_tables.section(results))
    errors = results["stages"].get("precision", {}).get("bfloat16", {}).get("error") or {}
    if not all(error < MOST_ERROR for error in errors.values()):
        sys.exit(f"bfloat16 differs from float32 by more than {MOST_ERROR:.0%}.")
    if missing:
        sys.exit(f"Not run: {'; '.join(missing)}. The same command takes them up.")


if __name__ == "__main__":
    restart_with_huge_pages()  # The peer inherits them too.
    main()
