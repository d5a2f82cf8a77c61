"""Opening a run, an export or an ensemble."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from etils import epath

from humor_jax.batching.batch import Params
from humor_jax.config.recipes import from_settings
from humor_jax.config.schema import Config
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, locate, read_json
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained import hub
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.opening import open_pretrained
from humor_jax.pretrained.tensors import check_shapes, load_tensors
from humor_jax.runs import manifest
from humor_jax.runs.folder import RunFolder

HEAD_FILE, PARAMS_FILE, PROGRAM_FILE = "head.safetensors", "params.safetensors", "scoring.stablehlo"


@dataclass(frozen=True)
class StoredModel:
    config: Config
    pretrained: Pretrained
    params: Params  # What is not among them is `pretrained`'s.
    summary: dict[str, Any]
    program: bytes | None = None  # A StableHLO export's scoring function.
    history: list[dict[str, Any]] = field(default_factory=list)  # A run's metrics.jsonl.
    source: str | None = None  # Where a run's data was.

    @property
    def model(self) -> Siamese:
        return Siamese.of(self.config, self.pretrained.architecture)

    def all_params(self) -> Params:
        shapes, params = self.model.shapes, self.params
        if not shapes.keys() <= params.keys():
            params = self.pretrained.weights() | params
        check_shapes(params, shapes, self.pretrained.name)
        return params


@dataclass(frozen=True)
class StoredEnsemble:
    """The grade is `bias` plus the members' grades times their `weights`."""

    members: dict[str, "Stored"]
    weights: dict[str, float]
    bias: float
    summary: dict[str, Any]
    source: str | None = None

    @classmethod
    def of(
        cls, summary: dict[str, Any], member: Callable[[str], "Stored"], source: str | None = None
    ) -> Self:
        """The ensemble that a summary describes, without its members of weight 0."""
        weights = {name: weight for name, weight in summary["weights"].items() if weight > 0}
        return cls({n: member(n) for n in weights}, weights, summary["bias"], summary, source)


Stored = StoredModel | StoredEnsemble


def open_stored(path: PathLike) -> Stored:
    folder = _find(str(path))
    facts = manifest.read_manifest(folder)
    try:
        if facts["kind"] == "ensemble":
            return _open_ensemble(folder, facts)
        if facts["kind"] == "adaptation":
            raise HumorJaxError(f"{folder} adapted an encoder; it is not a model that grades.")
        stored = _open_run(folder, facts) if facts["kind"] == "run" else _open_export(folder, facts)
    except KeyError as error:
        raise HumorJaxError(f"The description of {folder} is damaged: it lacks {error}.") from None
    shapes = stored.model.shapes
    wanted = {n: s for n, s in shapes.items() if n in stored.params or n.startswith("head.")}
    check_shapes(stored.params, wanted, folder)
    return stored


def distinct_names(paths: Sequence[str]) -> list[str]:
    """A short name for each model: its folder's, numbered where two are alike."""
    names = [re.sub(r"[^\w-]+", "-", locate(path).name).strip("-") or "model" for path in paths]
    return names if len(set(names)) == len(names) else [f"{i}-{n}" for i, n in enumerate(names, 1)]


def _find(name: str) -> epath.Path:
    folder = locate(name)
    if folder.exists():
        return folder
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not folder.parent.exists():
        return epath.Path(hub.snapshot(name, None, ["*"], _is_whole))
    raise HumorJaxError(f"The model {name} does not exist.")


def _is_whole(folder: Path) -> bool:
    """Whether the download of an export finished."""
    return all((folder / name).exists() for name in read_json(folder / manifest.NAME)["files"])


def _open_run(folder: epath.Path, facts: dict[str, Any]) -> StoredModel:
    run = RunFolder(folder)
    summary, steps = run.summary, run.checkpoints.steps("best")
    if not summary and not steps:
        raise HumorJaxError(f"{folder} has no checkpoint yet. Run its train command again.")
    best = run.checkpoints.read("best", summary["best_step"] if summary else steps[-1])
    config = run.config
    assert isinstance(config, Config)
    pretrained: Pretrained
    if config.encoder.kind == "transformer" and not config.encoder.frozen:
        pretrained = HuggingFaceFolder(folder / "encoder")
    else:
        pretrained = _unchanged_encoder(config, facts["encoder"], folder)
    log = folder / "metrics.jsonl"
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    so_far = {"best_step": best.step, "dev": best.record["dev"], "unfinished": True}
    return StoredModel(
        config,
        pretrained,
        best.arrays,
        summary or so_far,
        history=[json.loads(line) for line in lines],
        source=facts["data"]["name"],
    )


def _unchanged_encoder(config: Config, recorded: dict[str, Any], folder: epath.Path) -> Pretrained:
    """A run holds no copy of what it kept frozen, so that must still be what it was."""
    adapted = folder / "adapted-encoder"
    name = str(adapted) if adapted.exists() else recorded["name"]
    update = {"name": name, "revision": recorded["revision"]}
    pretrained = open_pretrained(config.encoder.model_copy(update=update))
    if not adapted.exists() and pretrained.fingerprint != recorded["fingerprint"]:
        raise HumorJaxError(f"The weights of {name} have changed since {folder} was trained.")
    return pretrained


def _open_export(folder: epath.Path, facts: dict[str, Any]) -> StoredModel:
    config = from_settings(facts["config"], str(folder / manifest.NAME))
    assert isinstance(config, Config)
    missing = [name for name in facts["files"] if not (folder / name).exists()]
    if missing:
        raise HumorJaxError(f"The export {folder} lacks {', '.join(missing)}.")
    pretrained = open_pretrained(config.encoder.model_copy(update={"name": str(folder)}))
    program = (folder / PROGRAM_FILE).read_bytes() if facts["kind"] == "stablehlo" else None
    params = load_tensors(Path(folder) / (HEAD_FILE if program is None else PARAMS_FILE))
    return StoredModel(config, pretrained, params, facts["summary"], program)


def _open_ensemble(folder: epath.Path, facts: dict[str, Any]) -> StoredEnsemble:
    summary = facts.get("summary") or RunFolder(folder).summary
    if summary is None:
        raise HumorJaxError(f"{folder} has not finished. Run its train command again.")
    source, members = facts.get("data", {}).get("name"), folder / "members"
    return StoredEnsemble.of(summary, lambda name: open_stored(members / Path(name).name), source)
