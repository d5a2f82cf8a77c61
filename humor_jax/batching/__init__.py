"""Edits to packed batches: views, tokens, packing, order and feeds. NumPy, no JAX."""
