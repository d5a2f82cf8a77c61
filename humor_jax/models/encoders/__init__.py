"""The encoders, which `encoder.kind` names."""

from humor_jax.models.encoders import bilstm, transformer, words

__all__ = ["bilstm", "transformer", "words"]
