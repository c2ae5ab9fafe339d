"""Implements `file_compare`, `convert` and `compare` of Huawei's msaccucmp. docs/msaccucmp.md lists what differs."""
