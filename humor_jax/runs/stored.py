"""Opening a stored run, export or ensemble as a `StoredModel` or a `StoredEnsemble`."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, Self, TypeVar

from etils import epath
from pydantic import BaseModel, ValidationError

from humor_jax.batching.batch import Params
from humor_jax.config.recipes import from_settings, reading_of
from humor_jax.config.schema import Config, DataConfig
from humor_jax.config.yaml_text import read_yaml
from humor_jax.data.profile import EXAMPLES_FILE, PROFILE_FILE
from humor_jax.data.seen import SEEN_FILE
from humor_jax.data.sources import DEFAULT, FRAMES
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, cache_folder, is_remote, locate, staged
from humor_jax.models.lora import merged
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained import hub
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.opening import TokenizerOnly, open_pretrained
from humor_jax.pretrained.tensors import check_shapes, load_tensors
from humor_jax.runs import checksums, manifest
from humor_jax.runs.folder import RunFolder
from humor_jax.runs.migrations import upgraded_config
from humor_jax.runs.records import EnsembleSummary, Summary, checked, read_history
from humor_jax.runtime.forks import refuse_forked_child

HEAD_FILE, PARAMS_FILE, PROGRAM_FILE = "head.safetensors", "params.safetensors", "scoring.stablehlo"

R = TypeVar("R", bound=BaseModel)


@dataclass(frozen=True)
class StoredModel:
    config: Config
    pretrained: Pretrained
    params: Params  # These leave out any weights that are still to be read from `pretrained`.
    summary: dict[str, Any]
    history: list[dict[str, Any]] = field(default_factory=list)  # The lines of metrics.jsonl.
    source: str | None = None  # The name or path of the data that a run trained on.
    folder: str = ""  # The folder that the model was opened from.
    attached: dict[str, bytes] = field(default_factory=dict)  # Its `training-*` files, by name.
    is_onnx: bool = False  # An ONNX export's weights are in its graph, so its `params` are empty.

    @property
    def models(self) -> list["StoredModel"]:
        return [self]

    @property
    def data(self) -> DataConfig:
        """The settings that say what the model grades, and how its files are read."""
        return self.config.data.reading

    @property
    def data_kinds(self) -> set[str | None]:
        """What it was trained on: "sample", "humicroedit", "own", or None if that is unknown."""
        return {self.summary.get("data", {}).get("kind") or None}

    @property
    def model(self) -> Siamese:
        return Siamese.of(self.config, self.pretrained.architecture)

    def all_params(self) -> Params:
        """Return every parameter of the model, reading a frozen encoder's if necessary."""
        if self.is_onnx:
            raise HumorJaxError(
                f"{self.folder} is an ONNX export, which only grades. Use the run that it was "
                "made from, or a safetensors export."
            )
        shapes, params = self.model.shapes, self.params
        if not shapes.keys() <= params.keys():
            params = self.pretrained.weights() | params
        check_shapes(params, shapes, self.pretrained.name)
        return params


@dataclass(frozen=True)
class StoredEnsemble:
    """An ensemble, whose grade is `bias` plus the sum of its members' weighted grades."""

    members: dict[str, "Stored"]
    weights: dict[str, float]
    bias: float
    summary: dict[str, Any]
    source: str | None = None
    folder: str = ""
    attached: dict[str, bytes] = field(default_factory=dict)  # Its `training-*` files, by name.

    @property
    def models(self) -> list[StoredModel]:
        return [model for member in self.members.values() for model in member.models]

    @property
    def data(self) -> DataConfig:
        """The settings that say how its files are read.

        They come from the summary, because an ensemble whose weights are all 0 has no members.
        """
        return reading_of(self.summary.get("reading", {}))

    @property
    def data_kinds(self) -> set[str | None]:
        return {kind for model in self.models for kind in model.data_kinds}

    @classmethod
    def of(
        cls, summary: dict[str, Any], member: Callable[[str], "Stored"], source: str | None = None
    ) -> Self:
        """Build the ensemble that a summary describes, leaving out the members of weight 0."""
        weights = {name: weight for name, weight in summary["weights"].items() if weight > 0}
        return cls({n: member(n) for n in weights}, weights, summary["bias"], summary, source)


Stored = StoredModel | StoredEnsemble


def open_stored(path: PathLike, revision: str | None = None) -> Stored:
    """Open a local folder, a bucket, or a Hugging Face hub id at an optional `revision`."""
    folder = _find(str(path), revision)
    try:
        return _open(folder)
    except KeyError as error:
        raise HumorJaxError(f"The description of {folder} is damaged: it lacks {error}.") from None
    except OSError as error:
        raise HumorJaxError(f"Could not read {folder}: {error}.") from error


def _open(folder: epath.Path) -> Stored:
    facts = manifest.read_manifest(folder)
    if manifest.is_export(facts):
        missing = [name for name in facts.get("files", []) if not (folder / name).exists()]
        if missing:
            raise HumorJaxError(f"The export {folder} lacks {', '.join(missing[:4])}.")
        folder = _download(folder, facts["files"]) if is_remote(folder) else folder
        checksums.verify(folder, facts.get("checksums", {}))
    else:
        RunFolder(folder).verify()
        RunFolder(folder).require_weights()
    names = {PROFILE_FILE, EXAMPLES_FILE, SEEN_FILE} & facts.get("checksums", {}).keys()
    attached = {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}
    if facts["kind"] == "ensemble":
        return replace(_open_ensemble(folder, facts), folder=str(folder), attached=attached)
    if facts["kind"] == "adaptation":
        raise HumorJaxError(
            f"{folder} is the stage of a run that adapted an encoder, and cannot grade. Open the "
            "run that contains it."
        )
    stored = _open_run(folder, facts) if facts["kind"] == "run" else _open_export(folder, facts)
    if not stored.is_onnx:
        model = stored.model
        elsewhere = set(model.pretrained) - stored.params.keys()
        wanted = {name: shape for name, shape in model.shapes.items() if name not in elsewhere}
        check_shapes(stored.params, wanted, folder)
    return replace(stored, attached=attached)


def read_attached(stored: Stored, name: str, record: type[R]) -> R | None:
    """Parse one of the files about a model's training rows, or return None if it has none.

    An ensemble that lacks the file uses the largest copy that any of its members has.
    """
    of_members = (model.attached.get(name, b"") for model in stored.models)
    content = stored.attached.get(name) or max(of_members, key=len, default=b"")
    try:
        return record.model_validate_json(content) if content else None
    except ValidationError as error:
        raise HumorJaxError(f"The model's {name} is damaged: {error.errors()[0]['msg']}.") from None


def distinct_names(paths: Sequence[str]) -> list[str]:
    """Name each model after its folder. If two names are equal, all the names are numbered."""
    names = [re.sub(r"[^\w-]+", "-", locate(path).name).strip("-") or "model" for path in paths]
    return names if len(set(names)) == len(names) else [f"{i}-{n}" for i, n in enumerate(names, 1)]


def _find(name: str, revision: str | None) -> epath.Path:
    folder = locate(name)
    if folder.exists():
        if revision is not None:
            raise HumorJaxError(f"{name} is a folder, and only a hub id has revisions.")
        return folder
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and (revision or not folder.parent.exists()):
        return locate(hub.download(name, revision, [manifest.NAME], partial(_export_files, name)))
    raise HumorJaxError(f"The model {name} does not exist.")


def _export_files(name: str, folder: Path, listed: list[str]) -> list[str]:
    """List the files to download, or refuse a repository that is not a humor-jax model."""
    if manifest.NAME not in listed:
        raise HumorJaxError(
            f"{name} has no {manifest.NAME}, so it is not a humor-jax model. To train on it, set "
            "encoder.name."
        )
    facts = manifest.read_manifest(locate(folder))
    return facts["files"] if manifest.is_export(facts) else listed


def _download(bucket: epath.Path, names: Sequence[str]) -> epath.Path:
    """Copy an export from a bucket to the cache, since safetensors reads only local files."""
    identity = str(bucket).encode() + (bucket / manifest.NAME).read_bytes()
    folder = cache_folder("exports", hashlib.sha256(identity).hexdigest()[:24])
    for name in [*names, manifest.NAME]:
        if not (folder / name).exists():
            with staged(folder / name) as scratch:
                (bucket / name).copy(scratch)
    return locate(folder)


def _one_model(settings: dict[str, Any], origin: epath.Path) -> Config:
    if any(str(key).startswith("members") for key in settings):
        raise HumorJaxError(f"{origin} is damaged: it gives one model an ensemble's config.")
    config = from_settings(settings, str(origin))
    assert isinstance(config, Config)
    return upgraded_config(config)


def _open_run(folder: epath.Path, facts: dict[str, Any]) -> StoredModel:
    refuse_forked_child()
    run = RunFolder(folder)
    if not (facts["data"] and facts["encoder"]):
        raise HumorJaxError(f"{folder / manifest.NAME} is damaged: it names no data or encoder.")
    source, summary = facts["data"]["name"], run.summary
    if summary:
        best = run.checkpoints.read("best", summary["best_step"])
    elif newest := run.checkpoints.newest_intact("best"):
        best = newest
        summary = {"best_step": best.step, "dev": best.record["dev"], "unfinished": True}
        summary["data"] = {
            "format": facts["format"],
            "kind": _kind_of(source),
            "fingerprint": facts["data"]["fingerprint"],
        }
        summary |= {key: facts[key] for key in ("refit", "precision") if key in facts}
    else:
        raise HumorJaxError(f"{folder} has no checkpoint yet. Run its train command again.")
    config = _one_model(read_yaml(folder / "config.yaml"), folder / "config.yaml")
    params = dict(best.arrays)
    pretrained: Pretrained
    if config.finetunes:
        pretrained = HuggingFaceFolder(folder / "encoder")
        # With `train.top_layers` or LoRA, the run stored only the weights that it changed.
        if unstored := set(Siamese.of(config, pretrained.architecture).pretrained) - params.keys():
            encoder = _unchanged_encoder(config, facts["encoder"], folder)
            params |= encoder.weights(dict.fromkeys(unstored, "float32"))
        params = merged(params, config.lora)
    elif config.encoder_type.starts_from == "tokenizer":
        pretrained = TokenizerOnly(HuggingFaceFolder(folder / "encoder"))
    else:
        pretrained = _unchanged_encoder(config, facts["encoder"], folder)
    history = read_history(folder / "metrics.jsonl")
    return StoredModel(
        config,
        pretrained,
        params,
        summary,
        history=history,
        source=source,
        folder=str(folder),
    )


def _kind_of(source: str) -> str:
    """Infer the kind of an unfinished run's data from its name, or return "" if it is unclear."""
    # The package may have been installed elsewhere. PureWindowsPath reads both kinds of slash.
    if PureWindowsPath(source).parts[-3:] == ("humor_jax", "data", "sample"):
        return "sample"
    return {DEFAULT: "humicroedit", FRAMES: "own"}.get(source, "")


def _unchanged_encoder(config: Config, recorded: dict[str, Any], folder: epath.Path) -> Pretrained:
    """Open the pretrained weights that a run refers to, and check that they have not changed."""
    name = str(folder / "adapted-encoder") if config.adapt.epochs else recorded["name"]
    update = {"name": name, "revision": recorded["revision"]}
    pretrained = open_pretrained(config.encoder.model_copy(update=update))
    if config.adapt.epochs:
        return pretrained
    pretrained = pretrained.as_described_in(folder / "encoder")
    if pretrained.fingerprint != recorded["fingerprint"]:
        raise HumorJaxError(f"The weights of {name} have changed since {folder} was trained.")
    return pretrained


def _open_export(folder: epath.Path, facts: dict[str, Any]) -> StoredModel:
    origin = folder / manifest.NAME
    config = _one_model(facts["config"], origin)
    summary = checked(facts["summary"], Summary, origin)
    if facts["kind"] == "onnx":
        return StoredModel(config, Pretrained(), {}, summary, folder=str(folder), is_onnx=True)
    pretrained = open_pretrained(config.encoder.model_copy(update={"name": str(folder)}))
    params = load_tensors(Path(folder, PARAMS_FILE if facts["kind"] == "stablehlo" else HEAD_FILE))
    return StoredModel(config, pretrained, params, summary, folder=str(folder))


def _open_ensemble(folder: epath.Path, facts: dict[str, Any]) -> StoredEnsemble:
    summary = facts.get("summary") or RunFolder(folder).summary
    if summary is None:
        raise HumorJaxError(f"{folder} has not finished. Run its train command again.")
    checked(summary, EnsembleSummary, f"The summary of {folder}")
    source = (facts.get("data") or {}).get("name")
    return StoredEnsemble.of(summary, lambda name: open_stored(folder / "members" / name), source)
