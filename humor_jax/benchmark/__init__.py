"""Timing a recipe on this machine (`bench`), and estimating one from its programs (`plan`)."""
