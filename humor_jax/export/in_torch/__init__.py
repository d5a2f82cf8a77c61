"""The model rebuilt in PyTorch, whose converter writes ONNX. No other package imports torch."""
