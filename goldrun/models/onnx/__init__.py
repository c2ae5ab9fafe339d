"""ONNX models: their facts, their graph, and their exports at each precision."""
