"""The gradient loop, the kernel solve, ensembles and sweeps."""
