"""Exports facebook/detr-resnet-50 (Apache-2.0) for images of 480 by 640 pixels: export_model.py OUTPUT.

Its published backbone needs timm. Transformers' own ResNet has the same layers, so the weights are renamed for that.
"""

import os
import re
import sys
import tempfile

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

PARTS = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}
RENAMINGS = {
    r"layer(\d)\.(\d+)\.": lambda x: f"encoder.stages.{int(x[1]) - 1}.layers.{x[2]}.",
    r"(?<=\d\.)(conv|bn)(\d)": lambda x: f"layer.{int(x[2]) - 1}.{PARTS[x[1]]}",
    r"downsample\.(\d)": lambda x: f"shortcut.{PARTS[x[1]]}",
    r"(conv|bn)1": lambda x: f"embedder.embedder.{PARTS[x[1]]}",
}


def renamed(name: str) -> str:
    for pattern, replacement in RENAMINGS.items():
        name = re.sub(pattern, replacement, name)
    return name


def load() -> torch.nn.Module:
    weights = load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors"))
    config = DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91)
    with tempfile.TemporaryDirectory() as folder:
        save_file({renamed(name): weight for name, weight in weights.items()}, f"{folder}/model.safetensors")
        model, loading = DetrForObjectDetection.from_pretrained(folder, config=config, output_loading_info=True)
    if loading["missing_keys"]:
        sys.exit(f"These weights were not found: {sorted(loading['missing_keys'])}")
    return model


class Detector(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.detr = load()

    def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        found = self.detr(pixel_values)
        return found.logits, found.pred_boxes


if __name__ == "__main__":
    example, outputs = (torch.zeros(1, 3, 480, 640),), ["logits", "pred_boxes"]
    torch.onnx.export(Detector().eval(), example, sys.argv[1], output_names=outputs, external_data=False)
