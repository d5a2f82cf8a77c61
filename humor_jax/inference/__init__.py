"""Grading edits and texts with a model. Start at `Scorer.grades` in scorer.py.

A loaded model and the validation of a training run both grade through this package.
"""
