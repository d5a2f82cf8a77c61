"""Training a recipe, and combining trained models."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from humor_jax.api.arguments import require_path
from humor_jax.config.recipes import RecipeLike, descriptions, load_recipe, parse_overrides, to_yaml
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, require_vacant

# The other imports are inside the functions, so that a mistake in a recipe is reported at once,
# without waiting for JAX to be imported.
if TYPE_CHECKING:
    from humor_jax.api.model import Model
    from humor_jax.data.sources import Data


def train(
    recipe: RecipeLike,
    *,
    data: "Data | None" = None,
    out: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    callbacks: Iterable[Callable[[dict[str, Any]], object]] = (),
) -> "Model":
    """Train a packaged recipe, a YAML file or a dictionary into `out`, and return the model.

    `data` is a path, one frame, or a dictionary of frames such as `{"train": a, "dev": b}`.
    `overrides` changes config keys, as in `{"train.seed": 2}`. `out` defaults to `runs/RECIPE`.
    Repeating the call resumes an unfinished run.

    Each callback is given every new line of `metrics.jsonl` as a dictionary. A line from a member
    of an ensemble also has the key `member`. A line from a fold, or from the run before a refit,
    also has the key `stage`.
    """
    from humor_jax.api.model import load
    from humor_jax.runtime import host
    from humor_jax.stages.recipe import default_out, train_recipe

    host.prepare()
    config = load_recipe(recipe, overrides)
    out = out or default_out(recipe)
    require_path(out, "out")
    listed = list(callbacks) if isinstance(callbacks, Iterable) else [None]
    if not all(map(callable, listed)):
        raise HumorJaxError(f"callbacks must be a list of functions, not {callbacks!r}.")
    train_recipe(config, data, out, listed)
    return load(out)


def train_as_command(
    recipe: str,
    assignments: Sequence[str],
    data: str | None,
    out: str | None,
    cluster: tuple[str | None, int | None, int | None] | None,
) -> tuple[str, dict[str, Any]] | None:
    """Train as the command does, without loading the model afterwards.

    `cluster` holds the coordinator's address, the number of processes and this process's index.
    The first process returns the run's folder and its summary, and any other returns None.
    """
    config = load_recipe(recipe, parse_overrides(assignments))

    from humor_jax.runtime.cluster import is_leader, join_cluster
    from humor_jax.stages.recipe import default_out, train_recipe

    if cluster:
        join_cluster(*cluster)
    out = out or str(default_out(recipe))
    summary = train_recipe(config, data, out)
    return (out, summary) if is_leader() else None


def ensemble(
    models: Sequence[str],
    out: PathLike,
    method: Literal["stack", "average"],
    data: "Data | None",
    precision: str,
) -> dict[str, Any]:
    """Write a self-contained ensemble of stored models, and return its summary."""
    from humor_jax.api.recorded_data import source_for
    from humor_jax.export.folder import export
    from humor_jax.runs.stored import distinct_names, open_stored
    from humor_jax.runtime import host
    from humor_jax.solvers.stacking import fit_ensemble

    host.prepare()
    require_vacant(out)
    members = dict(zip(distinct_names(models), map(open_stored, models), strict=True))
    source = source_for(next(iter(members.values())), data)
    stored = fit_ensemble(members, source, method, precision)
    export(stored, out)
    return stored.summary


def describe_recipes(name: str | None) -> str:
    """Return the named recipe as YAML or, without a name, a line for each packaged recipe."""
    if name:
        return to_yaml(load_recipe(name))
    return "".join(f"{recipe:<25}{text}\n" for recipe, text in descriptions().items())
