"""Converts an exported program with litert-torch."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import litert_torch
import numpy as np
import torch

from goldrun.runtimes.litert.engine import MODEL_FILE
from goldrun.runtimes.litert.finishing import finish


def convert(request: dict[str, Any]) -> None:
    names = request["input_names"]
    example = tuple(torch.from_numpy(np.load(request["samples"][0][name])) for name in names)
    module = torch.export.load(request["model"]).module(check_guards=False)
    for each in module.modules():
        each.training = False  # The mode is part of the operators, and the flag would only draw a warning.
    with torch.no_grad():
        litert_torch.convert(module, example).export(str(Path(request["output"], MODEL_FILE)))
    # The signature's keys say which tensor is which. The order in the file does not.
    input_keys = {name: f"args_{number}" for number, name in enumerate(names)}
    output_keys = {name: f"output_{number}" for number, name in enumerate(request["outputs"])}
    finish(request, "litert-torch", input_keys, output_keys)
