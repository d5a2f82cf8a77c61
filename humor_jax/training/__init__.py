"""The optimiser, the step and the loop; the kernel solve; stacking."""
