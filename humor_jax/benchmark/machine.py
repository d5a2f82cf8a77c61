"""A script that prints this machine's devices and peak FLOP/s as JSON, for `suite` to read."""

import json

import jax

from humor_jax.benchmark.arithmetic import ceiling
from humor_jax.runtime import accelerators, host
from humor_jax.runtime.devices import Devices


def main() -> None:
    host.prepare()
    accelerators.warn_of_idle_gpu()
    facts = {
        "hardware": host.hardware(),
        "platform": jax.default_backend(),
        "devices": jax.device_count(),
        "precision": Devices.choose().precision("auto"),
        "versions": host.versions(),
        "ceiling_flops": {name: ceiling(name) for name in ("float32", "bfloat16")},
    }
    print(json.dumps(facts))


if __name__ == "__main__":
    main()
