"""The encoders, by `encoder.kind`."""

from collections.abc import Callable

from flax import nnx

from humor_jax.config.schema import EncoderConfig
from humor_jax.models.encoders.base import Architecture, Encoder, Execution
from humor_jax.models.encoders.bilstm import BiLSTM
from humor_jax.models.encoders.transformer import Transformer
from humor_jax.models.encoders.words import BagOfWords, Blank

ENCODERS: dict[str, Callable[[EncoderConfig, Architecture, Execution, nnx.Rngs], Encoder]] = {
    "transformer": Transformer,
    "cbow": BagOfWords,
    "bilstm": BiLSTM,
    "none": Blank,
}
