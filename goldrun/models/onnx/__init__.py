"""ONNX models: their facts, their graph, and their exports at each precision."""

#: The model's file name in every build, so that a build depends on content alone.
MODEL_FILE = "model.onnx"
#: It lies beside a model that is to be lowered, and lists the tensors whose operators stay in float32.
KEPT_FILE = "kept.json"
#: This one says how to quantise.
SCHEME_FILE = "scheme.json"
#: Each lowering that quantises gives a matrix product's weights so many bits.
WEIGHT_BITS = {"int8": 8, "symmetric-int8": 8, "wide-int8": 8, "narrow-int8": 7, "int4": 4}
CONVOLUTIONS = {"Conv", "ConvTranspose"}
#: ONNX Runtime's quantisers take these products.
PRODUCTS = CONVOLUTIONS | {"Gemm", "MatMul"}
