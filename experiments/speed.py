"""humor-jax beside PyTorch on this machine, whatever its accelerator: every headline figure.

Each measurement is a process of its own, and they run in turn. Run nothing else meanwhile.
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

from humor_jax.allocator import restart_with_huge_pages
from humor_jax.analysis.tables import markdown
from humor_jax.benchmark import suite, synthetic
from humor_jax.benchmark.cases import Case

STAGES = ("precision", "train", "score", "large-batch", "recipe")
MOST_ERROR = 0.05  # Of bfloat16's loss and gradient, relative to float32's.


def run_module(module, *arguments, env=None):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=env).stdout


def run_case(module, *arguments, case):
    print(f"Timing: {module} {' '.join(arguments)}", file=sys.stderr, flush=True)
    return json.loads(run_module(module, *arguments, json.dumps(asdict(case))).splitlines()[-1])


def beside_peer(case, machine, forms):
    ours = suite.run_case(case, machine)
    peers = {f"PyTorch, {form}": run_case("experiments.peer", form, case=case) for form in forms}
    return {"humor-jax": ours, **peers}


def whole_recipe(case, overrides):
    """Duluth's best row, from the command line, with the compilation cache empty and then warm."""
    settings = [f"encoder.name={case.encoder}", "data.funlines=true", "train.devices=1", *overrides]
    arguments = [word for setting in settings for word in ("--set", setting)]
    arguments += ["--data", case.data] if case.data else []
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/compiled"}
        env["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        for name in "cold", "warm":
            started, out = time.perf_counter(), f"--out={folder}/{name}"
            run_module("humor_jax", "train", "duluth-roberta-finetune", out, *arguments, env=env)
            seconds[name] = time.perf_counter() - started
    return seconds


def table(results):
    rows = []
    for stage in "train", "score", "large-batch":
        for name, result in results.get(stage, {}).items():
            rate, ours = result["rows_per_second"], results[stage]["humor-jax"]["rows_per_second"]
            used = f"{result['utilisation']:.0%}" if "utilisation" in result else ""
            lead = f"{ours / rate:.2f}x" if name != "humor-jax" else ""
            rows.append([stage, name, f"{result['step_seconds']:.4g}", f"{rate:,.1f}", lead, used])
    text = markdown(["Work", "System", "Seconds", "Rows/s", "Our lead", "Utilisation"], rows)
    for name, error in results.get("precision", {}).items():
        text += f"\nbfloat16 changes the {name} by {error:.2%}."
    for name, seconds in results.get("recipe", {}).items():
        text += f"\nThe whole recipe takes {seconds:.0f} s with a {name} compilation cache."
    return f"{results['encoder']}, {results['dtype']}, on {results['hardware']}\n\n{text}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="roberta-base")
    parser.add_argument("--real", action="store_true", help="real weights and rows, not random")
    parser.add_argument(
        "--stages", nargs="+", choices=STAGES, help="default: on a CPU, the first 3"
    )
    parser.add_argument("--steps", type=int, default=8, help="training steps to time")
    parser.add_argument("--rows", type=int, help="dev rows to score; default: all")
    parser.add_argument("--large-batch", type=int, default=512)
    parser.add_argument("--set", action="append", default=[], help="for the whole recipe")
    parser.add_argument("--out", type=Path, help="also write the results here, as JSON")
    options = parser.parse_args()

    machine = suite.describe_machine()
    cpu = machine["platform"] == "cpu"
    encoder, data = options.encoder, None
    if not options.real:
        encoder, data = str(synthetic.random_encoder(encoder)), str(synthetic.random_data())
    case = Case(encoder, data, "float32" if cpu else "bfloat16", options.steps, rows=options.rows)
    # The peer runs on CPUs and on CUDA.
    forms = ("eager", "compiled", "packed") if machine["platform"] != "tpu" else ()
    scoring = replace(case, name="scoring", scoring=True, steps=1 if cpu else 5)
    large = replace(case, name="large batch", batch_size=options.large_batch)
    stages = {
        "precision": lambda: run_case("experiments.precision", case=case),
        "train": lambda: beside_peer(case, machine, forms),
        "score": lambda: beside_peer(scoring, machine, forms[:2]),
        "large-batch": lambda: beside_peer(large, machine, ()),
        "recipe": lambda: whole_recipe(case, options.set),
    }
    results = {"encoder": options.encoder, "real": options.real, "dtype": case.precision, **machine}
    for stage in options.stages or STAGES[: 3 if cpu else None]:
        results[stage] = stages[stage]()
        if options.out:
            options.out.write_text(json.dumps(results, indent=2) + "\n")
    print(table(results))
    if not all(error < MOST_ERROR for error in results.get("precision", {}).values()):
        sys.exit(f"bfloat16 differs from float32 by more than {MOST_ERROR:.0%}.")


if __name__ == "__main__":
    restart_with_huge_pages()  # The peer inherits them too.
    main()
