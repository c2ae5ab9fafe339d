"""The runtime for PyTorch's ExecuTorch, on XNNPACK: its converter and its engine."""
