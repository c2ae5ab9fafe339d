"""Runs a model on a device: one loop, around the engine that each runtime brings.

This package travels alone, but for `host`. It needs Python 3.8, NumPy and the runtime, and nothing else of goldrun's.
The folder `c` has the same loop in C, for devices without Python. Keep the two alike.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Refusal(Exception):
    """The device cannot do what was asked."""
