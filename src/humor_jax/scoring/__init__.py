"""Batched prediction, and the object that `humor_jax.load` returns."""
