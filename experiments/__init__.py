"""Measurements and comparisons. Run them from the repository's root: python -m experiments.NAME."""
