"""Timings: beside PyTorch, beside another checkout, and of the host."""
