"""The gradient loop: its state, optimiser and step."""
