"""The model: encoders, pooling, heads and losses, and `Siamese`, which joins them.

Nothing in this package reads or writes a file.
"""

# Importing these modules registers the built-in encoders, heads and losses.
from humor_jax.models import encoders, heads, losses

__all__ = ["encoders", "heads", "losses"]
