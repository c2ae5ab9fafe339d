"""The `onnx` app."""
