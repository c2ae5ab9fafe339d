"""The `matlab` app: a function that MATLAB Coder or GPU Coder compiles."""
