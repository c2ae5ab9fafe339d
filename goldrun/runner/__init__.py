"""Runs a model on a device: one loop, around the engine that each runtime brings.

This package travels alone, but for `host`. It needs Python 3.8, NumPy and the runtime, and nothing else of goldrun's.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Refusal(Exception):
    """The device cannot do what was asked."""
