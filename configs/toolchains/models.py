"""Two classifiers of 224 x 224 photos: the pretrained ResNet-50 (Apache-2.0), and a small seeded vision transformer."""

import torch
from torch import nn


class _Logits(nn.Module):
    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.classifier(pixel_values=x).logits


def resnet50() -> nn.Module:
    from transformers import ResNetForImageClassification

    return _Logits(ResNetForImageClassification.from_pretrained("microsoft/resnet-50")).eval()


def transformer() -> nn.Module:
    from transformers import ViTConfig, ViTForImageClassification

    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 4}
    # The export of fused attention guards against NaN with operators that ncnn lacks.
    config = ViTConfig(**sizes, patch_size=32, num_labels=1000, initializer_range=0.05, attn_implementation="eager")
    return _Logits(ViTForImageClassification(config)).eval()
