"""The machine's devices and matrix-product ceilings, printed from a process of their own."""

import json
import sys

import jax

from humor_jax import runtime
from humor_jax.benchmark.arithmetic import ceiling
from humor_jax.parallel import Devices


def main() -> None:
    runtime.prepare()
    runtime.warn_of_idle_gpu()
    facts = {
        "hardware": runtime.hardware(),
        "platform": jax.default_backend(),
        "devices": jax.device_count(),
        "precision": Devices.choose().precision("auto"),
        "versions": runtime.versions(),
        "ceiling_flops": {precision: ceiling(precision) for precision in json.loads(sys.argv[1])},
    }
    print(json.dumps(facts))


if __name__ == "__main__":
    main()
