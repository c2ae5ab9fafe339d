"""The three commands of Huawei's msaccucmp. docs/msaccucmp.md lists where they differ from it."""
