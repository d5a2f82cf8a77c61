"""Writing a model as safetensors, ONNX or StableHLO, with its model card."""
