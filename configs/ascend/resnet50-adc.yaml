# ResNet-50 in an AscendCL application, on an older installation whose profiler is started by adc. It needs the toolkit
# and the `examples` extra here. For an Arm board, add --set app.build_env.CC=aarch64-linux-gnu-gcc.
name: resnet50-adc
dims: {N: 1}
app:
  kind: ascend
  model:
    export: ["{python}", ../resnet50/export_model.py, "{output}"]
  soc_version: Ascend310
  precision_mode: force_fp16
  sources: app/
  build: [make, -C, src]
  run: [./main, x, logits]
inputs:
  x:
    images:
      export: [sh, ../photos.sh, "{python}", "{output}"]
    preprocessor: hf://microsoft/resnet-50
devices:
  npu: {kind: adc, host: atlas, user: HwHiAiUser}
