# ResNet-50 on an Ascend chip over SSH, run by ais_bench. It needs atc and the `examples` extra here, and ais_bench and
# msprof on the board. Name yours with --set devices.npu.host=NAME --set app.soc_version=CHIP.
name: resnet50-ascend
dims: {N: 1}
app:
  kind: ascend
  model:
    export: ["{python}", ../resnet50/export_model.py, "{output}"]
  soc_version: Ascend310P3
inputs:
  x:
    images:
      export: [sh, ../photos.sh, "{python}", "{output}"]
    preprocessor: hf://microsoft/resnet-50
devices:
  npu: {kind: ssh, host: atlas, user: HwHiAiUser}
sweep:
  app.precision_mode: [force_fp16, force_fp32]
