"""Tells by its first bytes what a file is, for one that was given as a model of another kind."""

import re
from pathlib import Path

_POINTER = {rb"version https://git-lfs": "is a git-LFS pointer, not the file itself. Fetch that with `git lfs pull`."}
_TO_ONNX = "not an ONNX model. Export the model as ONNX, or run it through a `native` app."
_MODELS = {
    rb"....TFL3": "is a LiteRT (.tflite) model, not an ONNX model. Make it the model of a `tflite` app.",
    rb"PK\x03\x04.*(data\.pkl|archive_format)|\x80[\x02-\x05].*\x8a\x0al\xfc\x9cF": f"is a PyTorch file, {_TO_ONNX}",
    rb'.{4}\0{4}\{"': f"is a safetensors file, which holds only weights, {_TO_ONNX}",
    rb"\x89HDF": f"is an HDF5 file such as Keras writes, {_TO_ONNX}",
    rb"GGUF": f"is a GGUF model, {_TO_ONNX}",
    rb"....ORTM": "is in ONNX Runtime's own .ort format. Name the .onnx file that it was made from.",
}


def other_kind_of_file(path: Path, *, only_pointers: bool = False) -> str | None:
    """Returns the rest of a sentence that starts with the file's name, or None if the file may be an ONNX model."""
    with path.open("rb") as file:
        start = file.read(512)
    known = _POINTER if only_pointers else _POINTER | _MODELS
    return next((words for pattern, words in known.items() if re.match(pattern, start, re.DOTALL)), None)
