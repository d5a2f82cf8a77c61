"""What a family states: how to read its config, and which tensors make our parameters."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from humor_jax.errors import HumorJaxError
from humor_jax.models.encoders.base import Architecture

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
    max_position_embeddings: Size
    position_embedding_type: Literal["absolute"] = "absolute"
    is_decoder: Literal[False] = False
    add_cross_attention: Literal[False] = False
    tie_word_embeddings: bool = True

    def architecture(self) -> Architecture:
        raise NotImplementedError


@dataclass(frozen=True)
class Family:
    name: str  # Its `model_type`, and the prefix of the encoder's tensors under a task head.
    config: type[FamilyConfig]
    # Each of our modules or lone parameters, and theirs that make it. `{}` is the layer.
    table: Mapping[str, list[str]]
    # Tensors that a masked language model shares, of which a checkpoint may keep either name.
    tied: Mapping[str, str]

    def check(self, config: Mapping[str, Any], origin: str, complete: bool = False) -> None:
        try:
            self.config.model_validate(config)
        except ValidationError as error:
            for fault in error.errors():
                key = fault["loc"][0]
                if fault["type"] != "missing":
                    raise HumorJaxError(
                        f"The encoder {origin} is not supported: its {key} is "
                        f"{fault['input']!r:.60} in config.json. {fault['msg']}."
                    ) from None
                if complete:
                    raise HumorJaxError(f"The config.json of {origin} has no {key}.") from None

    def architecture(self, config: Mapping[str, Any], origin: str) -> Architecture:
        self.check(config, origin, complete=True)
        shape = self.config.model_validate(config).architecture()
        if shape.size % shape.heads:
            raise HumorJaxError(
                f"The config.json of {origin} has {shape.heads} attention heads, which do not "
                f"divide its hidden size of {shape.size}."
            )
        return shape

    def tensors(self, parameter: str, shape: tuple[int, ...]) -> Shapes:
        """The tensors that make one of our parameters, with their shapes.

        Several are joined along the output axis, and a `kernel` is their transpose.
        """
        key, layer = re.sub(r"\d+", "{}", parameter), re.findall(r"\d+", parameter)
        module, _, leaf = key.rpartition(".")
        suffix = "bias" if leaf == "bias" else "weight"
        names = self.table.get(key) or [f"{theirs}.{suffix}" for theirs in self.table[module]]
        outputs, *inputs = shape[::-1] if leaf == "kernel" else shape
        return {name.format(*layer): (outputs // len(names), *inputs) for name in names}


def encoder_shapes(shape: Architecture) -> Shapes:
    """Our parameters. Stored fingerprints hash them in this order, so it must not change."""
    size = shape.size
    shapes = {
        "encoder.embeddings.words": (shape.vocabulary, size),
        "encoder.embeddings.positions": (shape.positions, size),
        **_norm("encoder.embeddings.norm", size),
    }
    if shape.types:
        shapes["encoder.embeddings.types"] = (shape.types, size)
    for layer in range(shape.layers):
        block = f"encoder.layers.{layer}"
        shapes |= _dense(f"{block}.qkv", size, 3 * size)
        shapes |= _dense(f"{block}.output", size, size)
        shapes |= _norm(f"{block}.attention_norm", size)
        shapes |= _dense(f"{block}.expand", size, shape.inner)
        shapes |= _dense(f"{block}.contract", shape.inner, size)
        shapes |= _norm(f"{block}.final_norm", size)
    return shapes


def masked_lm_shapes(shape: Architecture) -> Shapes:
    transform = _dense("mlm.transform", shape.size, shape.size)
    return transform | _norm("mlm.norm", shape.size) | {"mlm.bias": (shape.vocabulary,)}


def _dense(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}.kernel": (inputs, outputs), f"{name}.bias": (outputs,)}


def _norm(name: str, size: int) -> Shapes:
    return {f"{name}.scale": (size,), f"{name}.bias": (size,)}
