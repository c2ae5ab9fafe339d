"""The `ascend` app: an ONNX model on Huawei's NPUs."""
