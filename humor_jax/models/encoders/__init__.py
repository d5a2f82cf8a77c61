"""The encoders that `encoder.kind` can name."""

from humor_jax.models.encoders import bilstm, surprise, transformer, words

__all__ = ["bilstm", "surprise", "transformer", "words"]
