# ResNet-50 on two runtimes and two devices. Needs the `examples` and `openvino` extras here, and NumPy and both
# runtimes on the board. Name it with --set devices.board.host=NAME, or leave it out with --device host.
name: resnet50-runtimes
dims: {N: 1}
app:
  kind: onnx
  model:
    export: ["{python}", export_model.py, "{output}"]
inputs:
  x:
    images:
      export: [sh, ../photos.sh, "{python}", "{output}"]
    preprocessor: hf://microsoft/resnet-50
devices:
  host: {kind: local}
  board: {kind: ssh, host: board, python: python3}
profile: {warmup: 3, runs: 20}
sweep:
  app.runtime: [onnxruntime, openvino]
