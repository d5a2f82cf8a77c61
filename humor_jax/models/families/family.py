"""What a family states: how to read its config, and which tensors make our parameters."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from humor_jax.errors import HumorJaxError
from humor_jax.models.encoders.base import Execution
from humor_jax.models.encoders.transformer import Transformer
from humor_jax.models.families.base import TransformerArchitecture
from humor_jax.models.masked_lm import MaskedLM
from humor_jax.models.module_def import ModuleDef

Shapes = dict[str, tuple[int, ...]]
Size = Annotated[int, Field(gt=0, le=2**24)]
Index = Annotated[int, Field(ge=0, le=2**24)]
Layers = Annotated[int, Field(gt=0, le=1000)]
Rate = Annotated[float, Field(ge=0, lt=1)]


class FamilyConfig(BaseModel):
    """The keys of a config.json that we read. A `Literal` is the one variant that we compute.

    transformers fills in what a folder leaves out. The defaults here equal its own, and serve the
    stored models whose config it never read.
    """

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)

    vocab_size: Size
    position_embedding_type: Literal["absolute"] = "absolute"
    is_decoder: Literal[False] = False
    add_cross_attention: Literal[False] = False
    tie_word_embeddings: bool = True

    def architecture(self) -> TransformerArchitecture:
        raise NotImplementedError


class Rotary(BaseModel):
    """Plain rotary positions, as `rope_parameters` has them."""

    model_config = FamilyConfig.model_config

    rope_theta: PositiveFloat
    rope_type: Literal["default"] = "default"


@lru_cache(maxsize=32)
def encoder_shapes(shape: TransformerArchitecture) -> Shapes:
    """Our parameters, by name. Stored fingerprints hash them in this order."""
    config, how = Transformer.Config(), Execution()
    shapes = ModuleDef(lambda rngs: Transformer(config, shape, how, rngs), "encoder.").shapes
    return dict(sorted(shapes.items()))


def masked_lm_shapes(shape: TransformerArchitecture) -> Shapes:
    return ModuleDef(lambda rngs: MaskedLM(shape, "float32", rngs), "mlm.").shapes


@dataclass(frozen=True)
class Family:
    name: str  # Its `model_type`.
    prefix: str  # Of the encoder's tensors under a task head.
    config: type[FamilyConfig]
    # Each of our modules or lone parameters, and theirs that make it. `{}` is the layer.
    table: Mapping[str, list[str]]
    # Tensors that a language model shares, of which a checkpoint may keep either name.
    tied: Mapping[str, str]
    shapes: Callable[[TransformerArchitecture], Shapes] = encoder_shapes
    outputs_first: bool = True  # Whether a matrix is stored as PyTorch's `Linear` holds it.

    def check(self, config: Mapping[str, Any], origin: str, complete: bool = False) -> None:
        try:
            self.config.model_validate(config)
        except ValidationError as error:
            for fault in error.errors():
                key = ".".join(map(str, fault["loc"]))
                if fault["type"] != "missing":
                    raise HumorJaxError(
                        f"The encoder {origin} is not supported: its {key} is "
                        f"{fault['input']!r:.60} in config.json. {fault['msg']}."
                    ) from None
                if complete:
                    raise HumorJaxError(f"The config.json of {origin} has no {key}.") from None

    def architecture(self, config: Mapping[str, Any], origin: str) -> TransformerArchitecture:
        self.check(config, origin, complete=True)
        read = self.config.model_validate(config)
        try:
            shape = replace(read.architecture(), tied=read.tie_word_embeddings)
        except ValueError as error:
            raise HumorJaxError(f"The config.json of {origin} is unusable: {error}.") from None
        if shape.size % shape.heads:
            raise HumorJaxError(
                f"The config.json of {origin} has {shape.heads} attention heads, which do not "
                f"divide its hidden size of {shape.size}."
            )
        return shape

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
