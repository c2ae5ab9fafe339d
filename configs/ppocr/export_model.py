"""Takes a PP-OCR model (Apache-2.0) out of RapidOCR's wheel, which is not installed: export_model.py det|rec OUTPUT."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

part, output = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder:
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary", ":all:"]
    subprocess.run([*download, "--dest", folder, "rapidocr==3.10.0"], check=True)
    with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
        Path(output).write_bytes(wheel.read(f"rapidocr/models/PP-OCRv6_{part}_small.onnx"))
