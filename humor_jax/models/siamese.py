"""The model that every recipe builds: one encoder reads each view, and a head grades the edit."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float
from numpy.typing import NDArray

from humor_jax.batching.batch import Batch, Params
from humor_jax.config.schema import Config, LoraConfig
from humor_jax.errors import HumorJaxError
from humor_jax.models.architecture import Architecture
from humor_jax.models.encoders.base import Encoder, Execution
from humor_jax.models.encoders.transformer import Transformer
from humor_jax.models.encoders.words import SeenWords, WordShifts
from humor_jax.models.families.base import TransformerArchitecture
from humor_jax.models.features import Features, Standardise
from humor_jax.models.heads.base import EditVectors, Embedded, Head, Inputs, Outputs, SpanVectors
from humor_jax.models.layers import Key, Weight, split_key
from humor_jax.models.lora import Adapter
from humor_jax.models.losses import Logistic, Loss, SquaredError
from humor_jax.models.masked_lm import MaskedLM
from humor_jax.models.module_def import ModuleDef
from humor_jax.models.pooling import LayerPools

PartChoice = tuple[Any, Any]  # The class of an encoder, a head or a loss, and its config.
# The settings of LoRA, and how many of the top layers have adapters. None means every layer.
AdapterChoice = tuple[LoraConfig, int | None]


@dataclass(frozen=True)
class Siamese:
    """A description of a model, whose methods are pure functions of a flat parameter dictionary.

    It holds no arrays. Equal models have equal hashes, so they can be static arguments of `jax.jit`
    and share their compiled programs.
    """

    views: int  # How many views of each edit the encoder reads.
    features: int  # How many columns of `data.features` the head reads.
    finetunes: bool  # Whether the encoder is a pretrained transformer that is trained further.
    encoder_part: PartChoice
    head_part: PartChoice
    loss_part: PartChoice
    architecture: Architecture
    execution: Execution
    adapters: AdapterChoice | None = None

    @classmethod
    def of(cls, config: Config, architecture: Architecture, dtype: str = "float32") -> Self:
        """The plain model that a config describes. It has no adapters and no stacked layers."""
        loss = config.loss_type, config.loss
        if config.head_type.solved:
            # A solver ignores `train.loss`. It fits unstandardised grades, or logits for labels.
            solved_loss = Logistic if config.data.target == "label" else SquaredError
            loss = solved_loss, solved_loss.Config()
        return cls(
            len(config.views.names),
            len(config.features),
            config.finetunes,
            (config.encoder_type, config.encoder),
            (config.head_type, config.head),
            loss,
            architecture,
            Execution(dtype, config.train.remat),
        )

    def with_stacks(self, stacks: tuple[range, ...]) -> Self:
        """The same model, with the parameters of each range of layers stacked and scanned over."""
        return replace(self, execution=replace(self.execution, stacks=stacks)) if stacks else self

    def with_adapters(self, lora: LoraConfig, top_layers: int | None = None) -> Self:
        """The same model with LoRA's adapters, if `lora` has a rank. Training steps use it.

        With `top_layers`, only that many layers at the top get adapters. `lora.merged` turns this
        model's parameters back into the plain model's.
        """
        return self if lora.rank is None else replace(self, adapters=(lora, top_layers))

    def as_far_as_read(self) -> Self:
        """The same model, without the encoder layers above the highest that the head reads."""
        top = self.head.abstract.highest_layer()
        if top is None or self.execution.stacks or max(top, 1) >= self.encoder.abstract.depth - 1:
            return self
        return replace(self, execution=replace(self.execution, layers=max(top, 1)))

    @cached_property
    def encoder(self) -> ModuleDef[Encoder]:
        return _encoder(*self.encoder_part, self.architecture, self.execution, self.adapters)

    @cached_property
    def head(self) -> ModuleDef[Head]:
        encoder = self.encoder.abstract
        sizes = self.views, encoder.size, encoder.depth
        inputs = Inputs(*sizes, self.finetunes, self.features, self.loss.outputs)
        return _head(*self.head_part, inputs)

    @cached_property
    def loss(self) -> Loss:
        build, config = self.loss_part
        return build(config)

    @cached_property
    def masked_lm(self) -> ModuleDef[MaskedLM]:
        """The masked-language-model head, which `adapt.epochs` trains and `suggest` uses."""
        architecture = self.architecture
        assert isinstance(architecture, TransformerArchitecture)
        return ModuleDef(lambda rngs: MaskedLM(architecture, self.execution.dtype, rngs), "mlm.")

    @cached_property
    def _standardise(self) -> ModuleDef[Standardise]:
        return _standardising(np.zeros((1, self.features)))

    @cached_property
    def variables(self) -> dict[str, nnx.Variable]:
        """Every variable by name, with a shape in place of its array. `masked_lm` is left out."""
        scales = self._standardise.variables if self.features else {}
        return self.encoder.variables | self.head.variables | scales

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(variable.shape) for name, variable in self.variables.items()}

    def names(self, kind: Any) -> list[str]:
        """Return the names of the variables of a type, or of a union of types."""
        return [name for name, variable in self.variables.items() if isinstance(variable, kind)]

    @property
    def pretrained(self) -> list[str]:
        """The names of the variables whose initial values come from `encoder.name`."""
        if self.encoder.abstract.starts_from != "checkpoint":
            return self.names(SeenWords | WordShifts)
        return [name for name, x in self.encoder.variables.items() if not isinstance(x, Adapter)]

    @cached_property
    def random(self) -> set[str]:
        """The names of the variables that `initial` gives values to, since none are pretrained."""
        return (self.encoder.shapes | self.head.shapes).keys() - set(self.pretrained)

    def initial(self, seed: Array | int) -> Params:
        """Draw initial values for the `random` variables.

        Call it under `jax.jit` for a model with adapters. It builds the whole encoder, and only the
        compiler discards the random values of the pretrained variables.
        """
        # Training folds each step's number into the key of the same seed. No step reaches
        # 2**31 - 1, so initialisation never shares a key with a step.
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), 2**31 - 1))
        params = self.head.initial(keys[0])
        if self.random & self.encoder.shapes.keys():
            params |= self.encoder.initial(keys[1])
        return {name: array for name, array in params.items() if name in self.random}

    def dtype_of(self, name: str) -> Any:
        """Return the precision in which the model reads the named variable."""
        variable = self.variables[name]
        return jnp.dtype(self.execution.dtype if isinstance(variable, Weight) else variable.dtype)

    def as_read(self, params: Params) -> Params:
        """Cast `params` to the precisions in which the model reads them."""
        weights = set(self.names(Weight))
        return {
            name: array.astype(self.dtype_of(name), copy=False) if name in weights else array
            for name, array in params.items()
        }

    def feature_scales(self, train: NDArray) -> Params:
        """Return the variables that standardise features, given the training rows' features."""
        return _standardising(train).initial(jax.random.key(0)) if self.features else {}

    def read(self, params: Params, batch: Batch, key: Key = None) -> SpanVectors:
        """Run the encoder, and return the vectors that the head reads for each span."""
        encoder = self.encoder.bind(params)
        with jax.named_scope("encoder"):
            return self.head.bind(params).read(encoder, batch, key if encoder.drops else None)

    def pool(self, params: Params, batch: Batch) -> LayerPools:
        """Run the encoder, and return every layer's pooled vectors for the feature cache."""
        with jax.named_scope("encoder"):
            return self.encoder.bind(params).pool(batch)

    def embed(self, params: Params, vectors: EditVectors, features: Features | None) -> Embedded:
        """Join each edit's vectors into the head's input, followed by any standardised features."""
        x = self.head.bind(params).embed(vectors)
        return jnp.hstack([x, self.standardised(params, features)]) if self.features else x

    def standardised(self, params: Params, features: Any) -> Features:
        return self._standardise.bind(params)(features)

    def outputs(
        self, params: Params, vectors: EditVectors, features: Features | None, key: Key = None
    ) -> Outputs:
        """Run the head on vectors that the encoder has already computed."""
        with jax.named_scope("head"):
            outputs = self.head.bind(params)(self.embed(params, vectors, features), key)
        wanted = vectors.shape[0], self.loss.outputs
        if outputs.shape != wanted and (*outputs.shape, 1) != wanted:
            raise HumorJaxError(
                f"The head {self.head_part[1].kind} gives the shape {outputs.shape}, and the loss "
                f"needs {wanted}. Set the size of the head's last layer to `inputs.outputs`."
            )
        return outputs.reshape(wanted)

    def grade(
        self, params: Params, vectors: EditVectors, features: Features | None
    ) -> Float[Array, "edits"]:
        """Return each edit's grade, from vectors that the encoder has already computed."""
        return self.loss.grades(self.outputs(params, vectors, features))

    def __call__(
        self, params: Params, batch: Batch, features: Features | None = None, key: Key = None
    ) -> Outputs:
        """Run the encoder and the head. The batch's spans must list each edit's views in turn."""
        encoder_key, head_key = split_key(key, 2)
        vectors = self.read(params, batch, encoder_key)
        vectors = vectors.reshape(-1, self.views, *vectors.shape[1:])
        return self.outputs(params, vectors, features, head_key)

    def logits(
        self, params: Params, batch: Batch, key: Key = None
    ) -> Float[Array, "span_tokens vocabulary"]:
        """Return the masked language model's logits for the tokens in `batch.span_tokens`."""
        encoder = self.encoder.bind(params)
        assert isinstance(encoder, Transformer)
        hidden = encoder.hidden_states(batch, key, batch.span_tokens)[-1].astype(jnp.float32)
        return self.masked_lm.bind(params)(hidden, encoder.embeddings.words[...])


@lru_cache(maxsize=32)
def _encoder(
    kind: Any,
    config: Any,
    architecture: Architecture,
    execution: Execution,
    adapters: AdapterChoice | None,
) -> ModuleDef[Encoder]:
    """Define an encoder. The cache lets opening a model and scoring with it share one trace."""
    if adapters and not issubclass(kind, Transformer):
        raise HumorJaxError(
            f"lora.rank needs a pretrained transformer, and encoder.kind is {config.kind}."
        )

    def build(rngs: nnx.Rngs) -> Encoder:
        encoder = kind(config, architecture, execution, rngs)
        if adapters:
            encoder.add_adapters(*adapters, rngs)
        return encoder

    return ModuleDef(build, "encoder.")


@lru_cache(maxsize=32)
def _head(build: Any, config: Any, inputs: Inputs) -> ModuleDef[Head]:
    return ModuleDef(lambda rngs: build(config, inputs, rngs), "head.")


def _standardising(train: NDArray) -> ModuleDef[Standardise]:
    return ModuleDef(lambda _: Standardise(train), "features.")
