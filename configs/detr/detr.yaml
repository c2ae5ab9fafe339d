# DETR finds the objects in a folder of photos. Needs the `torch` and `examples` extras.
# For your own photos, add --set inputs.pixel_values.images=FOLDER, and for mAP --set task.labels=annotations.json.
name: detr
app:
  kind: onnx
  model:
    export: ["{python}", export_model.py, "{output}"]
inputs:
  pixel_values:
    images:
      export: [sh, ../photos.sh, "{python}", "{output}"]
    preprocessor: hf://facebook/detr-resnet-50
    fit: stretch
task: {kind: detection}
profile: {warmup: 1, runs: 3, operator_runs: 1}
sweep:
  app.precision: [fp32, fp16, int8]
