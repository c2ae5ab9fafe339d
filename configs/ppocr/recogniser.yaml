# PP-OCR's recogniser reads lines of text. Its characters are listed in the model. Needs the `examples` extra.
name: ppocr-recogniser
app:
  kind: onnx
  model:
    export: ["{python}", export_model.py, rec, "{output}"]
inputs:
  x:
    images: lines
    # These are RapidOCR's own settings.
    fit: line
    size: [48, 320]
    resample: opencv
    channels: bgr
    mean: 0.5
    std: 0.5
task: {kind: transcription, labels: lines/labels.csv}
profile: {warmup: 1, runs: 10, operator_runs: 1}
sweep:
  app.precision: [fp32, fp16, int8]
