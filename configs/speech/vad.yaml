# Silero VAD (MIT) listens to a minute of speech, 32 ms at a time. Needs the `examples` extra, and espeak-ng.
# With --set app.precision=fp16 it fails, since its state drifts, although any single step is within the limit.
name: silero-vad
app:
  kind: onnx
  model:
    export:  # The model comes in its makers' wheel.
      - sh
      - -c
      - '"$0" -m pip install -q --no-deps --target "$1.d" silero-vad==6.3 && mv "$1.d"/*/data/silero_vad.onnx "$1"'
      - "{python}"
      - "{output}"
inputs:
  input:
    audio: {export: [espeak-ng, -s, "150", -f, speech.txt, -w, "{output}"]}
    rate: 16000
    chunk_s: 0.032
    context_s: 0.004
loop: {state: {state: stateN}, over: [input]}
