"""Writing a model as safetensors or StableHLO, with its model card."""
