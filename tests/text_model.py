"""A kind of model as another package would add it: a graph in ONNX's text syntax, which is exported to a file."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Literal

import onnx

from goldrun.plugins import ModelAppConfig, OnnxModel, file_digest
from tests.project import make_model


class TextConfig(ModelAppConfig):
    kind: Literal["text"]


class TextModel:
    config_type = TextConfig
    file_name = "model.txt"

    def __init__(self, source, key, cache):
        self.path = Path(source)
        text = self.path.read_text()
        entry = cache.get("text", text, lambda folder: onnx.save(make_model(text), folder / "model.onnx"))
        self.exported = OnnxModel(str(entry.folder / "model.onnx"), key, cache)

    def __getattr__(self, name):
        return getattr(vars(self).get("exported"), name)

    def viewed(self, view):
        other = copy.copy(self)
        other.exported = self.exported.viewed(view)
        return other

    def describe(self):
        return replace(self.exported.describe(), path=self.path, digest=file_digest(self.path))
