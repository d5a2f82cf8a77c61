"""Grids of runs, and placing their cells on devices."""
