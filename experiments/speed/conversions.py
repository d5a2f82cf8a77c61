"""Count the conversions and copies in the bfloat16 step of Duluth's fine-tune, compiled for a CPU.

It needs no bfloat16 instructions and no network, because nothing is run. The encoder and the rows
are random ones with the real sizes.
"""

import json

import jax

from experiments import RESULTS
from experiments.speed.commands import RECIPE
from humor_jax.benchmark import synthetic
from humor_jax.benchmark.hlo import Program
from humor_jax.config.recipes import load_recipe
from humor_jax.data.sources import open_source
from humor_jax.files import write_json
from humor_jax.runtime import host
from humor_jax.runtime.devices import Devices
from humor_jax.stages.job import Job
from humor_jax.training.setup import set_up


def count(encoder):
    """Return the launches and bytes of the run's first step, and of its conversions and copies."""
    overrides = {"encoder.name": str(synthetic.random_encoder(encoder))}
    config = load_recipe(RECIPE, overrides | {"train.precision": "bfloat16"})
    job = Job.of(config, open_source(synthetic.random_data()), Devices.choose(1))
    task = set_up(job.config_of(job.fit), job.fit.fitted, job.start.pretrained, job.devices)
    program = Program(task.lower(range(1)).compile().as_text())
    return {
        name: {"launches": len(launches), "bytes": sum(launch.moved for launch in launches)}
        for name, launches in {"step": program.kernels(), "copies": program.copies()}.items()
    }


if __name__ == "__main__":
    host.prepare()
    figures = {"encoder": "roberta-base", "jax": jax.__version__, **count("roberta-base")}
    write_json(RESULTS / "conversions.json", figures)
    print(json.dumps(figures))
