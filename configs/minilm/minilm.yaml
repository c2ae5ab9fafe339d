# all-MiniLM-L6-v2 and its publisher's quantised form, both against the float model's goldens.
# Needs the `examples` extra.
name: minilm
app:
  kind: onnx
golden:
  kind: reference
  model: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
inputs:
  input_ids: {text: sentences.txt}
task:
  kind: embedding
  # Two sentences have each topic, so a sentence's nearest neighbour should be its paraphrase.
  labels: topics.txt
  k: 1
sweep:
  app.model:
    - hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
    - hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx
