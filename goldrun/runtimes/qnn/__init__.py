"""The runtime for Qualcomm's HTP, through ONNX Runtime: its converter, its engine and the reader of its profile."""
