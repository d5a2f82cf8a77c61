"""What a run starts from: a pretrained encoder, or the model that `train.init_from` names."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from humor_jax.batching.batch import Params
from humor_jax.config.recipes import explain
from humor_jax.config.schema import Config
from humor_jax.data.seen import NOTHING, SEEN_FILE, Seen
from humor_jax.data.sources import Source
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, read_json
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.opening import kept_layers, open_pretrained, require_fit
from humor_jax.pretrained.tensors import check_shapes
from humor_jax.runs import manifest, migrations
from humor_jax.runs.folder import RunFolder
from humor_jax.runs.held_out import seen_by
from humor_jax.runs.stored import StoredModel, open_stored
from humor_jax.training.parameters import held_shapes


class Start(NamedTuple):
    """The config and the weights that a run starts from.

    The last three fields are set only with `train.init_from`, and describe the model that it names.
    """

    config: Config  # The recipe, with the settings that it inherits from that model filled in.
    pretrained: Pretrained
    params: Params | None = None
    # A fine-tuned model's `pretrained` has no weights. This names the encoder that it began with.
    origin: dict[str, Any] | None = None
    model: StoredModel | None = None

    @property
    def facts(self) -> dict[str, Any]:
        """The encoder's name, revision and fingerprint. The fingerprint hashes all its weights."""
        keys = "name", "revision", "fingerprint"
        return self.origin or {key: getattr(self.pretrained, key) for key in keys}

    @property
    def is_from_another_run(self) -> bool:
        """Whether the first weights are another run's output, which its owner may later delete.

        They are if `train.init_from` is set, or if `encoder.name` is an export or a run's adapted
        encoder. A run that adapts the encoder itself keeps the result in its own folder.
        """
        if self.model or not isinstance(self.pretrained, HuggingFaceFolder):
            return self.model is not None
        folder = self.pretrained.folder
        is_output = any((place / manifest.NAME).exists() for place in (folder, folder.parent))
        return is_output and not self.config.adapt.epochs


def open_start(config: Config, run: RunFolder | None = None, prepare: bool = False) -> Start:
    """Open the pretrained encoder, or the model that `train.init_from` names.

    Pass `run` when resuming, so that the run keeps the encoder that it began with. With `prepare`,
    a new run's encoder has its weights checked and hashed while its config is being read.
    """
    begun, recorded = (run.config, run.facts.get("encoder")) if run else (None, None)

    def open_named(config: Config) -> Pretrained:
        if run and recorded and isinstance(begun, Config) and begun.encoder == config.encoder:
            # Since the run began, a hub's branch may have moved or a folder's tokenizer changed.
            pinned = config.encoder.model_copy(update={"revision": recorded["revision"]})
            return open_pretrained(pinned).as_described_in(run.path / "encoder")
        pretrained = open_pretrained(config.encoder)
        if prepare:
            pretrained.prepare()
        require_fit(config, pretrained)
        return pretrained

    name = config.train.init_from
    if not name:
        return Start(config, open_named(config))
    source = open_stored(name)
    if not isinstance(source, StoredModel):
        raise HumorJaxError(f"train.init_from must name one model, and {name} is an ensemble.")

    params = source.all_params()
    inherited = _inheriting(config, source.config)
    resumes_own = isinstance(begun, Config) and migrations.kept_its_own_encoder(
        begun, config, inherited
    )
    freezes = inherited.encoder.frozen and source.config.finetunes
    # In these cases the recipe's own `encoder.name` is opened, and not the source's encoder.
    if (
        resumes_own
        or freezes
        or config.adapt.epochs
        or inherited.encoder.kind != source.config.encoder.kind
    ):
        start = Start(config, open_named(config))
    else:
        require_fit(inherited, source.pretrained)
        unknown = {"name": inherited.encoder.name, "revision": None, "fingerprint": ""}
        origin = recorded or source.summary.get("encoder") or unknown
        start = Start(inherited, source.pretrained, origin=origin if inherited.finetunes else None)
    params = _fitting(params, start.config, start.pretrained, source, name)
    return start._replace(params=params, model=source)


def inherited_rows(start: Start, source: Source) -> Seen:
    """Return the rows that the starting weights were trained on, which dev must leave out.

    They come from the model of `train.init_from`, or from an export that is used as the encoder.
    """
    seen = NOTHING
    if start.model:
        dev = source.read(start.config.data.subtask, "dev")
        seen = seen_by(start.model, source, [dev] if dev else [])
    if not isinstance(start.pretrained, HuggingFaceFolder):
        return seen
    folder = start.pretrained.folder
    if (folder / manifest.NAME).exists() and _has_trained_encoder(folder / manifest.NAME):
        # An edited export fails its checksums but still works as an encoder, so read this directly.
        if (folder / SEEN_FILE).exists():
            return seen | Seen.from_bytes((folder / SEEN_FILE).read_bytes())
        with suppress(HumorJaxError):
            return seen | seen_by(open_stored(folder), source)
    return seen


def _has_trained_encoder(path: PathLike) -> bool:
    """Whether an export's encoder was trained on graded rows, in its own run or an earlier one."""
    export = read_json(path)
    with suppress(KeyError, TypeError):
        is_frozen = export["config"]["encoder"]["frozen"]
        return not is_frozen or export["summary"]["data"]["inherited_rows"] > 0
    return False


def _inheriting(config: Config, source: Config) -> Config:
    """Fill in the settings that `config` inherits from `source`, the config of `train.init_from`.

    A recipe that sets any of `views`, `encoder` and `head` inherits only the encoder's name,
    revision and number of layers. Otherwise it inherits all three, and any LoRA, features and loss
    that it leaves unset.
    """
    settings, theirs = config.model_dump(), source.model_dump()
    if config.model_fields_set & {"views", "encoder", "head"}:
        settings["encoder"] |= {key: theirs["encoder"][key] for key in ("name", "revision")}
        if "layers" in settings["encoder"] and (layers := kept_layers(source.encoder)):
            settings["encoder"]["layers"] = settings["encoder"]["layers"] or layers
    else:
        if source.head_type.solved:
            raise HumorJaxError("train.init_from needs a head that is trained by gradient.")
        settings |= {key: theirs[key] for key in ("views", "encoder", "head")}
        if "lora" not in config.model_fields_set:
            settings["lora"] = theirs["lora"]
        if "features" not in config.data.model_fields_set:
            settings["data"]["features"] = source.data.features
        if "loss" not in config.train.model_fields_set:
            settings["train"]["loss"], settings["loss"] = source.train.loss, theirs["loss"]
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        raise HumorJaxError(f"With the model of train.init_from: {explain(error)}") from None


def _fitting(
    params: Params, config: Config, pretrained: Pretrained, source: StoredModel, name: str
) -> Params:
    """Return the source's parameters that the new model starts from, or refuse a mismatch."""
    model = Siamese.of(config, pretrained.architecture)
    if source.config.features != config.features:
        raise HumorJaxError(
            f"{name} has data.features={list(source.config.features)}. To start from it, set "
            "data.features to that list."
        )
    if pretrained is not source.pretrained:
        if (
            pretrained.vectors is not None
            and source.pretrained.fingerprint != pretrained.fingerprint
        ):
            raise HumorJaxError(f"{name} was trained on other word vectors than {pretrained.name}.")
        frozen = pretrained.weights() if config.encoder.frozen else {}
        if not all(np.array_equal(params.get(key, ()), array) for key, array in frozen.items()):
            raise HumorJaxError(
                f"The encoder of {name} is not {pretrained.name}. To freeze it, export the model "
                "and set encoder.name to the export."
            )
    if config.cacheable:
        params = {key: array for key, array in params.items() if key not in model.encoder.shapes}
    check_shapes(params, held_shapes(config, model), name)
    return params
