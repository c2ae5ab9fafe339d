# ResNet-50 and a small transformer on every built-in runtime, each against eager PyTorch.
# Needs the `torch` and `examples` extras, and each runtime's own.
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
  app.runtime: [onnxruntime, openvino, qnn, ncnn]
  app.precision: [fp32, fp16]
exclude:
  - {app.runtime: qnn, app.precision: fp32}
  # ONNX Runtime emulates fp16 on a CPU, and OpenVINO takes whichever precision the processor has.
  - {app.runtime: [onnxruntime, openvino], app.precision: fp16}
