"""Timing cases one after another, each in a process of its own.

This process never uses a device, so that each case's process can have them all.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from humor_jax.benchmark.cases import Case, label
from humor_jax.errors import HumorJaxError
from humor_jax.runtime.allocator import huge_page_environment

_REPORTED_KEYS = ("precision", "batch_size", "devices", "parallel", "scan_layers", "remat")


def describe_machine() -> dict[str, Any]:
    return _in_own_process("machine")


def run_case(case: Case, machine: dict[str, Any]) -> dict[str, Any]:
    print(f"Timing: {label(case.name)}", file=sys.stderr, flush=True)
    train = case.config().train
    result = asdict(case) | {key: getattr(train, key) for key in _REPORTED_KEYS}
    result |= _in_own_process("measure", json.dumps(asdict(case)))
    # The ceiling was measured on one device, but several CPU devices share the same cores.
    chips = 1 if machine["platform"] == "cpu" else result["devices"]
    peak = chips * machine["ceiling_flops"][train.precision]
    if "flops_per_second" in result:
        result["utilisation"] = result["flops_per_second"] / peak
        result["model_utilisation"] = result["model_flops_per_second"] / peak
    return result


def run_cases(cases: Sequence[Case], machine: dict[str, Any]) -> list[dict[str, Any]]:
    """Time every case, and work out after how many steps compiling has repaid its cost."""
    results = [run_case(case, machine) for case in cases]
    for eager in (result for result in results if not result["compiled"]):
        compiled = next(r for r in results if r["compiled"] and r["scoring"] == eager["scoring"])
        saved = eager["step_seconds"] - compiled["step_seconds"]
        cost = compiled["compile_cold_seconds"] * compiled["shapes"]
        compiled["break_even_steps"] = cost / saved if saved > 0 else None
    return results


def _in_own_process(module: str, *arguments: str) -> dict[str, Any]:
    command = [sys.executable, "-m", f"humor_jax.benchmark.{module}", *arguments]
    environment = huge_page_environment()
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=environment)
    if process.returncode:
        raise HumorJaxError(
            f"The benchmark's process ended with status {process.returncode}. A status of -9 "
            "usually means that it ran out of memory."
        )
    result = json.loads(process.stdout.splitlines()[-1])
    if "error" in result:
        raise HumorJaxError(result["error"])
    return result
