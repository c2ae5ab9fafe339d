"""Faulty exports of three pretrained PyTorch models, each wrong in one module."""

import copy
import functools
import random
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
import transformers
from skimage import data, transform
from torch import nn

REPOSITORIES = {
    "distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "dinov2": "facebook/dinov2-small",
    "resnet": "microsoft/resnet-50",
}
#: For each model and kind of fault, these are the modules that can have it, and the exporters that it is planted with.
#: `edited` alters what the dynamo exporter wrote, as a fault in its translation would. Others export an altered model.
_PLACES = {
    "distilbert": [
        ("epsilon", r"LayerNorm|layer_norm", "edited edited tracing dynamo"),
        ("tanh", r"ffn\.activation", "edited edited tracing"),
        ("mask", r"\d\.attention", "edited edited tracing tracing"),
        ("branch", r"\d\.ffn", "tracing"),
        ("size", r"\d\.ffn", "tracing"),
    ],
    "dinov2": [
        ("epsilon", r"norm\d?", "edited edited tracing"),
        ("tanh", r"mlp\.activation_fn", "edited edited tracing"),
        ("bilinear", "^embeddings", "tracing dynamo"),
        ("corners", "^embeddings", "tracing"),
        ("branch", r"\d\.mlp", "tracing"),
        ("size", r"\d\.mlp", "tracing"),
    ],
    "resnet": [
        ("epsilon", "normalization", "edited edited tracing tracing dynamo"),
        ("training", "normalization", "edited edited tracing tracing"),
        ("branch", r"layers\.\d", "tracing tracing"),
        ("size", r"layers\.\d", "tracing"),
    ],
}
Feed = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Fault:
    model: str
    #: It is None for a clean export.
    kind: str | None
    module: str
    exporter: str

    @property
    def is_in_the_source(self) -> bool:
        """The source itself has the branch or size that tracing freezes."""
        return self.kind in ("branch", "size")


@functools.cache
def pretrained(model: str) -> nn.Module:
    config = transformers.AutoConfig.from_pretrained(REPOSITORIES[model])
    module: nn.Module = getattr(transformers, config.architectures[0]).from_pretrained(REPOSITORIES[model])
    return module.eval()


def sample(model: str, *, other_size: bool = False) -> Feed:
    if model == "distilbert":
        tokenizer = transformers.AutoTokenizer.from_pretrained(REPOSITORIES[model])
        sentence = "The plot is thin, but the two leads make it a pleasure to watch."
        tokens = tokenizer(sentence, padding="max_length", max_length=32 if other_size else 24, return_tensors="pt")
        return {name: tokens[name] for name in ("input_ids", "attention_mask")}
    side = 252 if other_size else 224
    photo = (transform.resize(data.chelsea(), (side, side)) - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return {"pixel_values": torch.from_numpy(photo).float().permute(2, 0, 1)[None].contiguous()}


def faults(model: str, seed: int) -> Iterator[Fault]:
    draw, paths = random.Random(f"{seed}{model}"), [path for path, _ in pretrained(model).named_modules()]
    yield from (Fault(model, None, "", exporter) for exporter in ("edited", "dynamo", "tracing"))
    for kind, pattern, exporters in _PLACES[model]:
        places = [path for path in paths if re.search(f"({pattern})$", path)]
        draw.shuffle(places)
        yield from (Fault(model, kind, places[n % len(places)], each) for n, each in enumerate(exporters.split()))


def _wrapped(module: nn.Module, wrapper: Callable[..., Any]) -> None:
    module.forward = functools.partial(wrapper, module.forward)


def source(fault: Fault) -> nn.Module:
    """Returns the model that the export is held against."""
    model = copy.deepcopy(pretrained(fault.model))
    axis = -1 if fault.model == "resnet" else 1
    if fault.kind == "branch":
        # The sample that it is traced on is the larger, and takes the other branch.
        seen: list[torch.Tensor] = []
        with torch.no_grad(), model.get_submodule(fault.module).register_forward_pre_hook(lambda _, x: seen.extend(x)):
            model(**sample(fault.model))
        limit = seen[0].shape[axis]
        _wrapped(model.get_submodule(fault.module), lambda f, x: f(x).tanh() if x.shape[axis] > limit else f(x))
    if fault.kind == "size":
        _wrapped(model.get_submodule(fault.module), lambda f, x: (y := f(x)) + y.sum(axis, True) / int(y.shape[axis]))
    return model


def _other_epsilon(own: float) -> float:
    """These are PyTorch's default and Keras's, which take the place of a model's own."""
    return 1e-5 if own < 9e-6 else 1e-3


def _alter(model: nn.Module, fault: Fault) -> None:
    module: Any = model.get_submodule(fault.module)
    resize = nn.functional.interpolate

    def resizing(**changes: Any) -> Callable[..., Any]:
        def wrapper(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            nn.functional.interpolate = lambda x, **given: resize(x, **given | changes)
            try:
                return forward(*args, **kwargs)
            finally:
                nn.functional.interpolate = resize

        return wrapper

    if fault.kind == "epsilon":
        module.eps = _other_epsilon(module.eps)
    elif fault.kind == "tanh":
        module.forward = functools.partial(nn.functional.gelu, approximate="tanh")
    elif fault.kind == "mask":
        _wrapped(module, lambda forward, x, *_, **kwargs: forward(x, **kwargs | {"attention_mask": None}))
    elif fault.kind == "training":
        module.train()
    elif fault.kind in ("bilinear", "corners"):
        _wrapped(module, resizing(mode="bilinear") if fault.kind == "bilinear" else resizing(align_corners=True))


@functools.cache
def clean_program(model: str) -> Any:
    """ResNet's normalisations would be folded away by the optimiser, and could then not be edited."""
    return torch.onnx.export(pretrained(model), kwargs=sample(model), verbose=False, optimize=model != "resnet")


def edited_program(fault: Fault) -> Any:
    program = copy.copy(clean_program(fault.model))
    program.model, program._inference_session = program.model.clone(), None
    own = (
        x for x in program.model.graph if f"'{fault.module}'" in x.metadata_props.get("pkg.torch.onnx.name_scopes", "")
    )
    nodes = {node.op_type: node for node in own}
    if fault.kind == "epsilon":
        node = nodes.get("LayerNormalization") or nodes["BatchNormalization"]
        node.attributes.add(ir.AttrFloat32("epsilon", _other_epsilon(node.attributes.get_float("epsilon", 1e-5))))
    elif fault.kind == "tanh":
        nodes["Gelu"].attributes.add(ir.AttrString("approximate", "tanh"))
    elif fault.kind == "mask":
        adding = nodes["Softmax"].inputs[0].producer()
        nodes["Softmax"].replace_input_with(0, next(x for x in adding.inputs if x.producer().op_type == "MatMul"))
    elif fault.kind == "training":
        node = nodes["BatchNormalization"]
        node.attributes.add(ir.AttrInt64("training_mode", 1))
        node.resize_outputs(3)
        node.outputs[1].name, node.outputs[2].name = "new_mean", "new_variance"
    return program


def export(fault: Fault, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        if fault.exporter == "edited":
            edited_program(fault).save(path, external_data=False)
            return
        model, feed = source(fault), sample(fault.model, other_size=fault.is_in_the_source)
        _alter(model, fault)
        if fault.exporter == "dynamo":
            torch.onnx.export(model, kwargs=feed, verbose=False).save(path, external_data=False)
            return
        axes = {name: {axis: f"size{axis}" for axis in ((2, 3) if x.dim() == 4 else (1,))} for name, x in feed.items()}
        mode = torch.onnx.TrainingMode.PRESERVE if fault.kind == "training" else torch.onnx.TrainingMode.EVAL
        options: dict[str, Any] = {"input_names": list(feed), "dynamic_axes": axes, "training": mode}
        torch.onnx.export(model, (), path, kwargs=feed, dynamo=False, **options)
