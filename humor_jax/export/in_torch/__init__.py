"""The model in PyTorch, for its ONNX converter. Nothing else in the package imports torch."""
