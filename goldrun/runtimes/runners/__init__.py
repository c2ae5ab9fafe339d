"""The two programs that carry out a request on a device: one in Python, and one in C for devices without it."""
