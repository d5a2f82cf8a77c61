"""Fitting without the training loop: the baseline, kernel heads and the weights of ensembles."""
