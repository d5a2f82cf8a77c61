"""Files to rows, rows to views, views to packed batches. NumPy only."""
