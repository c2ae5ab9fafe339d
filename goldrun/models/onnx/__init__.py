"""ONNX models: their facts, their graph, and their exports at each precision."""

#: The model's file name in every build, so that a build depends on content alone.
MODEL_FILE = "model.onnx"
#: It lies beside a model that is to be lowered, and lists the tensors whose operators stay in float32.
KEPT_FILE = "kept.json"
