"""Timing the training step and the scoring path against what the machine can do."""
