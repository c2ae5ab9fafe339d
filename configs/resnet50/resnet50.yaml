# Microsoft's ResNet-50 on a folder of photos. Needs the `examples` extra.
# For your own photos, add --set inputs.x.images=FOLDER.
name: resnet50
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
task: {kind: classification}
profile: {warmup: 3, runs: 20}
sweep:
  app.precision: [fp32, fp16, int8]
