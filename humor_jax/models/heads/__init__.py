"""The heads that `head.kind` can name."""

from humor_jax.models.heads import average, contrast, focus, kernel, mean

__all__ = ["average", "contrast", "focus", "kernel", "mean"]
