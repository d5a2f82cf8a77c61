"""How a family's config.json is read, and which of a checkpoint's tensors make each parameter."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Annotated, Any, Literal

from flax import nnx
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from humor_jax.errors import HumorJaxError
from humor_jax.models.families.base import TransformerArchitecture
from humor_jax.models.masked_lm import MaskedLM
from humor_jax.models.module_def import ModuleDef

Shapes = dict[str, tuple[int, ...]]
Size = Annotated[int, Field(gt=0, le=2**24)]
Index = Annotated[int, Field(ge=0, le=2**24)]
LayerCount = Annotated[int, Field(gt=0, le=1000)]
Rate = Annotated[float, Field(ge=0, lt=1)]
ExactGelu = Literal["gelu", "gelu_python"]

# These keys of transformers' config classes do not affect a loaded encoder's hidden states. They
# control initialisation, generation or task heads, or choose between equivalent computations.
_HARMLESS = re.compile(
    r"initializer_\w+|sinusoidal_pos_embds|use_cache|\w+_token_id|(classifier|summary|sparse)_\w+|"
    r"qa_dropout|seq_classif_dropout|decoder_bias|add_cross_attention|pretraining_tp|"
    r"deterministic_flash_attn|reorder_and_upcast_attn"
)


class FamilyConfig(BaseModel):
    """The keys that we read from a config.json. A `Literal` lists the values that we support.

    For a pretrained folder, transformers fills in missing keys before this class sees them. The
    defaults here equal transformers' own. They are needed for a stored model whose config was
    saved without passing through transformers.
    """

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)

    vocab_size: Size
    tie_word_embeddings: bool = True

    def architecture(self) -> TransformerArchitecture:
        raise NotImplementedError


class RotaryKind(BaseModel):
    """The kind of rotary positions. Only the plain kind is supported, and no scaled one."""

    model_config = FamilyConfig.model_config

    rope_type: Literal["default"] = "default"


class Rotary(RotaryKind):
    rope_theta: PositiveFloat


class EncoderModules(nnx.Module):
    """An encoder's modules, arranged so that their paths are the names of stored parameters."""

    def __init__(self, architecture: TransformerArchitecture, rngs: nnx.Rngs) -> None:
        self.embeddings = architecture.embeddings("float32", rngs)
        self.layers = nnx.List(architecture.blocks("float32", rngs))
        self.norm = architecture.final_norm(rngs)


@lru_cache(maxsize=32)
def encoder_shapes(architecture: TransformerArchitecture) -> Shapes:
    """Return the parameters' shapes by name, in the order that stored fingerprints hash them."""
    return dict(sorted(ModuleDef(partial(EncoderModules, architecture), "encoder.").shapes.items()))


def masked_lm_shapes(architecture: TransformerArchitecture) -> Shapes:
    return ModuleDef(lambda rngs: MaskedLM(architecture, "float32", rngs), "mlm.").shapes


def unsupported(origin: str, key: str, value: Any, detail: str = "") -> HumorJaxError:
    """Make the error for a key of config.json whose value is not supported."""
    return HumorJaxError(
        f"The encoder {origin} is not supported: its {key} is {value!r:.60} in config.json.{detail}"
    )


@dataclass(frozen=True)
class Family:
    """A family describes how to read the checkpoints of one `model_type`."""

    name: str
    prefix: str  # The prefix of the encoder's tensor names in a checkpoint that has a task head.
    config: type[FamilyConfig]
    # Maps each of our modules or parameters to those in a checkpoint that it is made of. `{}`
    # stands for the number of the layer.
    table: Mapping[str, list[str]]
    # Pairs of names for one shared tensor. A checkpoint may have saved it under either name.
    tied: Mapping[str, str]
    shapes: Callable[[TransformerArchitecture], Shapes] = encoder_shapes
    # Whether matrices are saved as [outputs, inputs], as PyTorch's `Linear` holds them.
    outputs_first: bool = True
    causal: bool = False
    layers_key: str = "num_hidden_layers"  # The key of config.json that holds the number of layers.
    # Keys that only the masked-language-model head reads, each with the one value that we support.
    masked_lm_keys: Mapping[str, Any] = field(default_factory=dict)

    def check(self, config: Mapping[str, Any], origin: str, complete: bool = False) -> None:
        """Refuse a config that has an unsupported value.

        Unless `complete` is set, a key may be missing or null, since transformers will fill it in.
        """
        try:
            self.config.model_validate(config)
        except ValidationError as error:
            for fault in error.errors():
                key, missing = ".".join(map(str, fault["loc"])), fault["type"] == "missing"
                if missing and complete:
                    raise HumorJaxError(f"The config.json of {origin} has no {key}.") from None
                if not missing and (complete or fault["input"] is not None):
                    raise unsupported(origin, key, fault["input"], f" {fault['msg']}.") from None

    def check_known(self, changed_keys: Iterable[str], origin: str) -> None:
        """Refuse a key that a newer transformers has added, since it might change the outputs.

        `changed_keys` are the keys whose values differ from transformers' defaults.
        """
        for key in changed_keys:
            if key not in self.config.model_fields and not _HARMLESS.fullmatch(key):
                raise HumorJaxError(
                    f"The encoder {origin} is not supported: its config.json sets {key}, which "
                    "transformers reads and humor-jax does not."
                )

    def check_masked_lm(self, config: Mapping[str, Any], origin: str) -> None:
        for key, value in self.masked_lm_keys.items():
            if config.get(key, value) != value:
                why = " Adapting and suggest cannot run its masked-language-model head."
                raise unsupported(origin, key, config[key], why)

    def architecture(self, config: Mapping[str, Any], origin: str) -> TransformerArchitecture:
        """Read the architecture from a config in which every needed key is filled in."""
        self.check(config, origin, complete=True)
        read = self.config.model_validate(config)
        try:
            architecture = replace(read.architecture(), tied=read.tie_word_embeddings)
        except ValueError as error:
            raise HumorJaxError(f"The config.json of {origin} is unusable: {error}.") from None
        if architecture.size % architecture.heads:
            raise HumorJaxError(
                f"The config.json of {origin} has {architecture.heads} attention heads, which do "
                f"not divide its hidden size of {architecture.size}."
            )
        return architecture

    def with_lowest_layers(self, config: dict[str, Any], layers: int | None) -> dict[str, Any]:
        """Return a config that keeps at most `layers` of the layers, or all of them for None."""
        if layers is None:
            return config
        kept = {self.layers_key: min(layers, config[self.layers_key])}
        kinds = {"layer_types": config["layer_types"][:layers]} if config.get("layer_types") else {}
        return config | kept | kinds

    def transposes(self, parameter: str) -> bool:
        """Whether checkpoints hold the transpose of this parameter."""
        return self.outputs_first and parameter.endswith("kernel")

    def tensors(self, parameter: str, shape: tuple[int, ...]) -> Shapes:
        """Return the names and shapes of the checkpoint's tensors that make one of our parameters.

        Where there are several, such as queries, keys and values, the parameter joins them along
        their first axis.
        """
        key, layer = re.sub(r"\d+", "{}", parameter), re.findall(r"\d+", parameter)
        module, _, leaf = key.rpartition(".")
        suffix = "bias" if leaf == "bias" else "weight"
        names = self.table.get(key) or [f"{theirs}.{suffix}" for theirs in self.table[module]]
        outputs, *inputs = shape[::-1] if self.transposes(parameter) else shape
        return {name.format(*layer): (outputs // len(names), *inputs) for name in names}
