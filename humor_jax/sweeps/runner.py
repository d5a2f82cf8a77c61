"""Doing one of a sweep's jobs in the current process, which is a worker or the sweep's own."""

import logging

from etils import epath

from humor_jax.config.schema import Config, Recipe, models_of
from humor_jax.errors import HumorJaxError
from humor_jax.runs.folder import OtherDataError
from humor_jax.runtime.devices import Devices
from humor_jax.stages.programs import program_keys
from humor_jax.stages.recipe import train_recipe
from humor_jax.sweeps.jobs import CellJob, JobResult
from humor_jax.sweeps.scores import rows_for, score
from humor_jax.sweeps.sources import Sources

log = logging.getLogger(__name__)


def run_job(job: CellJob, sources: Sources, out: epath.Path) -> JobResult:
    """Do a job. An error is returned and not raised, so that the other cells can go on.

    The error is made anew from its message. The original's traceback would keep the cell's arrays
    on the device, and it might not survive being sent to another process.
    """
    try:
        return JobResult(_value_of(job, sources, out))
    except OtherDataError as error:
        return JobResult(error=OtherDataError(str(error)))
    except Exception as error:
        if not isinstance(error, HumorJaxError):
            log.exception("An unexpected error:")
        return JobResult(error=HumorJaxError(str(error) or type(error).__name__))


def _value_of(job: CellJob, sources: Sources, out: epath.Path) -> object:
    recipe, run = job.cell.recipe, out / job.cell.folder
    if job.judged_as:
        return score(run, rows_for(run, job.judged_as, sources, job.action), job.action)
    source = sources.for_recipe(recipe)
    if job.action == "survey":
        return frozenset().union(
            *(
                program_keys(model, source, Devices.choose(1, model.train.parallel))
                for model in models_of(recipe)
            )
        )
    # For a finished run, `train_recipe` only checks that the recipe and the data are its own.
    train_recipe(_on_one_device(recipe) if job.action == "check" else recipe, source, run)
    return None


def _on_one_device(recipe: Recipe) -> Recipe:
    """The recipe with `train.devices=1`, so that any worker can check a run that had several."""
    if isinstance(recipe, Config):
        train = recipe.train.model_copy(update={"devices": 1})
        return recipe.model_copy(update={"train": train})
    members = {name: _on_one_device(model) for name, model in recipe.members.items()}
    return recipe.model_copy(update={"members": members})
