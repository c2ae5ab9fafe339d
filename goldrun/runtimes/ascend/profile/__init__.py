"""Reads the profiles that msprof and torch_npu export."""
