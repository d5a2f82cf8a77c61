"""Timing training, scoring and exports beside PyTorch, and measuring the host's overhead."""
