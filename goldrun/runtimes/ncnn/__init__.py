"""The runtime for Tencent's ncnn: its converter, its engine and the reader of its profile."""
