# ResNet-50 and a small transformer on every built-in runtime, each against eager PyTorch.
# Needs the `torch` and `examples` extras, and each runtime's own. It installs LiteRT's converter by itself.
name: toolchains
app:
  kind: torch
inputs:
  x:
    shape: [1, 3, 224, 224]
    images:
      export: [sh, ../photos.sh, "{python}", "{output}"]
    preprocessor: hf://microsoft/resnet-50
samples: 1
profile: {warmup: 1, runs: 3, operator_runs: 1, calibrate: false}
sweep:
  app.model: [models:resnet50, models:transformer]
  app.runtime: [onnxruntime, openvino, qnn, ncnn, litert, executorch]
  app.packages: [[], [litert-torch==0.10.0]]
  app.precision: [fp32, fp16]
exclude:
  # Only LiteRT's converter needs an environment of its own.
  - {app.runtime: litert, app.packages: []}
  - {app.runtime: [onnxruntime, openvino, qnn, ncnn, executorch], app.packages: [litert-torch==0.10.0]}
  - {app.runtime: qnn, app.precision: fp32}
  # ONNX Runtime emulates fp16 on a CPU, and OpenVINO takes whichever precision the processor has.
  - {app.runtime: [onnxruntime, openvino], app.precision: fp16}
