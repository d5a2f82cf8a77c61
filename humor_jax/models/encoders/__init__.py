"""The encoders, which `encoder.kind` names."""

from humor_jax.models.encoders import bilstm, surprise, transformer, words

__all__ = ["bilstm", "surprise", "transformer", "words"]
