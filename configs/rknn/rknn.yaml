# A toolchain that goldrun does not know, in two commands: Rockchip's RKNN, on its simulator.
# This installs rknn-toolkit2 into an environment of its own, with a PyTorch of several GB. Read its licence first: it
# allows work on applications for Rockchip's products only. To use an environment that you have, clear app.packages
# and put that environment's Python in place of `python` in both commands.
name: rknn
dims: {N: 1}
app:
  kind: onnx
  model: ../demo/digits.onnx
  precision: fp16
  packages: [rknn-toolkit2==2.5.0, setuptools<80]
  runtime:
    convert: [python, convert.py, "{model}", "{output}", "{precision}", "{inputs}"]
    run: [python, run.py]
    depends_on: rknn_build.py
    precisions: [fp16, int8]
inputs:
  image: {file: ../demo/images.npy}
samples: 2
devices:
  simulator: {kind: local, emulated: true}
profile: {warmup: 0, runs: 3, operator_runs: 0}
