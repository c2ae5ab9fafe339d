# Whisper-tiny writes down a minute of speech, 30 seconds at a time. Needs the `examples` and `torch` extras, and
# espeak-ng.
name: whisper-tiny
app:
  kind: torch
  model: hf://openai/whisper-tiny
inputs:
  input_features:
    audio: {export: [espeak-ng, -s, "150", -f, speech.txt, -w, "{output}"]}
generate: {tokens: 128}
sweep:
  app.precision: [fp32, fp16]
