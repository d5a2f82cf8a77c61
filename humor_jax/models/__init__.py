"""Encoders, pooling, heads, losses, and the Siamese model that joins them. No I/O."""

# Importing a part registers it.
from humor_jax.models import encoders, heads, losses

__all__ = ["encoders", "heads", "losses"]
