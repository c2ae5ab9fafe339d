"""Implements `file_compare`, `convert` and `compare` of Huawei's msaccucmp. See docs/replace-msaccucmp.md."""
