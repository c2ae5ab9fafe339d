# A sound PyTorch model that ncnn computes wrongly, so this run is meant to fail. Needs the `torch` and `ncnn` extras.
name: pooling
app: {kind: torch, model: net:build, runtime: ncnn}
inputs:
  input: float32 [1, 3, 32, 32]
