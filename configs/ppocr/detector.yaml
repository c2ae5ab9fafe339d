# PP-OCR's detector marks the pixels of a page that hold text. Needs the `examples` extra.
name: ppocr-detector
app:
  kind: onnx
  model:
    export: ["{python}", export_model.py, det, "{output}"]
inputs:
  x:
    images: pages
    # These are RapidOCR's own settings.
    fit: keep
    shortest_edge: 736
    shrink: false
    multiple_of: 32
    resample: opencv
    channels: bgr
    mean: 0.5
    std: 0.5
task: {kind: segmentation, threshold: 0.3}
profile: {warmup: 1, runs: 5, operator_runs: 1}
sweep:
  app.precision: [fp32, fp16, int8]
