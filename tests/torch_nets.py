"""Small PyTorch networks, and their exports. Importing this skips a test where PyTorch is not installed."""

import warnings

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn = torch.nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.relu = nn.Linear(8, 8), nn.ReLU()

    def forward(self, x):
        return self.relu(self.relu(self.fc(x)) - x)  # The block's line.


class Net(nn.Module):
    """It holds each way of nesting and calling modules that the older exporter's names blur."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Sequential(nn.Linear(8, 8), nn.Tanh()), nn.Sigmoid())
        self.layers = nn.ModuleList([Block(), Block()])
        self.twice = Block()
        self.ln, self.ln_1 = nn.LayerNorm(8), nn.LayerNorm(8)
        self.act_1 = nn.Softplus()
        self.heads = nn.ModuleDict({"box": Block()})
        for weight in self.parameters():
            nn.init.normal_(weight, std=0.5)

    def forward(self, x):
        x = self.stem(x)
        for layer in self.layers:
            x = layer(x)
        x = self.act_1(self.ln_1(self.ln(self.twice(self.twice(x)))))
        return torch.sin(self.heads["box"](x))  # The net's line.


def export(path, *, dynamo, **options):
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Net().eval(),
            (torch.ones(2, 8),),
            path,
            input_names=["x"],
            output_names=["y"],
            dynamo=dynamo,
            external_data=False,
            verbose=False,
            **options,
        )
    return path
