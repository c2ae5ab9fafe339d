"""Reads what Huawei's Ascend tools write: dump files, their folders and the compiled graph."""
