"""What a family states: how to read its config, and which tensors make our parameters."""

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

# Keys of transformers' config classes that leave a loaded encoder's states as they are. They are
# for initialising, for generating, for task heads, or choose between equal computations.
_HARMLESS = re.compile(
    r"initializer_\w+|sinusoidal_pos_embds|use_cache|\w+_token_id|(classifier|summary|sparse)_\w+|"
    r"qa_dropout|seq_classif_dropout|decoder_bias|add_cross_attention|pretraining_tp|"
    r"deterministic_flash_attn|reorder_and_upcast_attn"
)


class FamilyConfig(BaseModel):
    """The keys of a config.json that we read. A `Literal` is the one variant that we compute.

    transformers fills in what a folder leaves out. The defaults here equal its own, and serve the
    stored models whose config it never read.
    """

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)

    vocab_size: Size
    tie_word_embeddings: bool = True

    def architecture(self) -> TransformerArchitecture:
        raise NotImplementedError


class RotaryKind(BaseModel):
    """Only plain rotary positions are computed, and none of the scaled kinds."""

    model_config = FamilyConfig.model_config

    rope_type: Literal["default"] = "default"


class Rotary(RotaryKind):
    rope_theta: PositiveFloat


class EncoderModules(nnx.Module):
    """An encoder's modules, under the names that stored parameters have."""

    def __init__(self, architecture: TransformerArchitecture, rngs: nnx.Rngs) -> None:
        self.embeddings = architecture.embeddings("float32", rngs)
        self.layers = nnx.List(architecture.blocks("float32", rngs))
        self.norm = architecture.final_norm(rngs)


@lru_cache(maxsize=32)
def encoder_shapes(architecture: TransformerArchitecture) -> Shapes:
    """Our parameters, by name. Stored fingerprints hash them in this order."""
    return dict(sorted(ModuleDef(partial(EncoderModules, architecture), "encoder.").shapes.items()))


def masked_lm_shapes(architecture: TransformerArchitecture) -> Shapes:
    return ModuleDef(lambda rngs: MaskedLM(architecture, "float32", rngs), "mlm.").shapes


def unsupported(origin: str, key: str, value: Any, detail: str = "") -> HumorJaxError:
    return HumorJaxError(
        f"The encoder {origin} is not supported: its {key} is {value!r:.60} in config.json.{detail}"
    )


@dataclass(frozen=True)
class Family:
    """How the checkpoints of one `model_type` are read."""

    name: str
    prefix: str  # What the encoder's tensors begin with, in a model that has a task head.
    config: type[FamilyConfig]
    # For each of our modules or parameters, those of a checkpoint that make it. `{}` is the layer.
    table: Mapping[str, list[str]]
    # Tensors that a language model shares, of which a checkpoint may keep either name.
    tied: Mapping[str, str]
    shapes: Callable[[TransformerArchitecture], Shapes] = encoder_shapes
    outputs_first: bool = True  # Whether a matrix is stored as PyTorch's `Linear` holds it.
    causal: bool = False
    # Keys that only its masked-word head reads, each with the one value that we compute.
    masked_lm_keys: Mapping[str, Any] = field(default_factory=dict)

    def check(self, config: Mapping[str, Any], origin: str, complete: bool = False) -> None:
        """Unless the config is `complete`, a key may be absent or null, for its default."""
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
        """Refuse a setting that a later transformers has added, since it may change the result."""
        for key in changed_keys:
            if key not in self.config.model_fields and not _HARMLESS.fullmatch(key):
                raise HumorJaxError(
                    f"The encoder {origin} is not supported: its config.json sets {key}, which "
                    "transformers reads and humor-jax does not."
                )

    def check_masked_lm(self, config: Mapping[str, Any], origin: str) -> None:
        for key, value in self.masked_lm_keys.items():
            if config.get(key, value) != value:
                raise unsupported(origin, key, config[key], " It cannot guess masked words here.")

    def architecture(self, config: Mapping[str, Any], origin: str) -> TransformerArchitecture:
        self.check(config, origin, complete=True)
        read = self.config.model_validate(config)
        try:
            architecture = replace(read.architecture(), tied=read.tie_word_embeddings)
        except ValueError as error:
            raise HumorJaxError(f"The config.json of {origin} is unusable: {error}.") from None
        if architecture.size % architecture.heads:
            raise HumorJaxError(
                f"The config.json of {origin} has {architecture.heads} attention heads, which do not "
                f"divide its hidden size of {architecture.size}."
            )
        return architecture

    def transposes(self, parameter: str) -> bool:
        return self.outputs_first and parameter.endswith("kernel")

    def tensors(self, parameter: str, shape: tuple[int, ...]) -> Shapes:
        """The tensors that make one of our parameters, with their shapes.

        Several are joined along their first axis.
        """
        key, layer = re.sub(r"\d+", "{}", parameter), re.findall(r"\d+", parameter)
        module, _, leaf = key.rpartition(".")
        suffix = "bias" if leaf == "bias" else "weight"
        names = self.table.get(key) or [f"{theirs}.{suffix}" for theirs in self.table[module]]
        outputs, *inputs = shape[::-1] if self.transposes(parameter) else shape
        return {name.format(*layer): (outputs // len(names), *inputs) for name in names}
