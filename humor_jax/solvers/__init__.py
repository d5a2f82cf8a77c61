"""Models that are fitted without the gradient loop: the baseline, kernel heads and stacks."""
