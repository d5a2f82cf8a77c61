"""Turning edits into packed batches of token ids. This package uses NumPy, and never JAX."""
