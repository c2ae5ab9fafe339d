"""Finds an ONNX model with its external weights, and reads the facts that the other stages need."""

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from goldrun.models.copies import model_digest
from goldrun.models.onnx import MODEL_FILE
from goldrun.models.onnx.indices import IndexLimits
from goldrun.models.onnx.inlining import has_inner_graphs, open_up
from goldrun.models.onnx.modules import Origins
from goldrun.models.onnx.narrowing import is_quantised, narrowing_of
from goldrun.models.onnx.walking import (
    all_graphs,
    all_nodes,
    consumers,
    is_random,
    operator_name,
    split_turns,
    stored_tensors,
)
from goldrun.models.onnx.weightless import load_weightless
from goldrun.models.recipe import RECIPE_FILE
from goldrun.models.signatures import other_kind_of_file
from goldrun.schemas.config.document import Key
from goldrun.schemas.config.fields import HUB_PREFIX, Export
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.errors import ConfigError
from goldrun.schemas.records import ModelFacts, Operator
from goldrun.schemas.tensors import TensorSpec
from goldrun.store.cache import Cache
from goldrun.store.sources import fetch, fetched
from goldrun.system.hashing import file_digest

_FLOAT_PRECISIONS: dict[int, Precision] = {TensorProto.FLOAT16: "fp16", TensorProto.BFLOAT16: "bf16"}


def _spec(value: onnx.ValueInfoProto, limits: IndexLimits | None = None) -> TensorSpec:
    if not value.type.HasField("tensor_type"):
        return TensorSpec(value.name, str(value.type.WhichOneof("value")).removesuffix("_type"), None)
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if tensor.elem_type else "undefined"
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param.strip("?") or None
        for dim in tensor.shape.dim
    )
    return TensorSpec(
        value.name,
        "string" if dtype == "object" else dtype,
        shape if tensor.HasField("shape") else None,
        limits.of(value.name) if limits else None,
    )


def _operator(node: onnx.NodeProto, index: int, origins: Origins) -> Operator:
    name, origin = split_turns(operator_name(node, index))[0], origins.of(node)
    return Operator(name, node.op_type, origin.module, origin.module_type, origin.line)


def own_precision(model: onnx.ModelProto) -> Precision:
    if any(map(is_quantised, all_nodes(model.graph))):
        return "int8"
    types = [tensor.data_type for tensor in stored_tensors(model)]
    types += [value.type.tensor_type.elem_type for value in model.graph.input]
    return next((_FLOAT_PRECISIONS[kind] for kind in types if kind in _FLOAT_PRECISIONS), "fp32")


@dataclass(frozen=True)
class _Content:
    """Two files with one digest are equal, so that a model's copy is not parsed again."""

    digest: str
    path: Path = field(compare=False)
    key: Key = field(compare=False)


@functools.lru_cache(maxsize=16)
def _read_facts(content: _Content) -> ModelFacts:
    digest, path, key = content.digest, content.path, content.key
    try:
        model = load_weightless(path)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise ConfigError(f"{path} is not an ONNX model, or is cut short. Export or download it again.", key=key)
    locations = {e.value for t in stored_tensors(model) for e in t.external_data if e.key == "location"}
    is_folded = has_inner_graphs(model)
    open_up(model)
    graph, precision = model.graph, own_precision(model)
    weights = {tensor.name for tensor in graph.initializer}
    limits, origins = IndexLimits(graph), Origins(model)
    outputs = {value.name for value in graph.output}
    return ModelFacts(
        path=path,
        digest=digest,
        external_files=tuple(sorted(locations - {path.name})),
        inputs=tuple(_spec(value, limits) for value in graph.input if value.name not in weights),
        outputs=tuple(map(_spec, graph.output)),
        tensors={
            name: _operator(node, index, origins)
            for index, node in enumerate(graph.node)
            for name in node.output
            if name and (node.op_type != "Constant" or name in outputs)
        },
        precision=precision,
        has_inner_graphs=is_folded,
        narrowing={} if precision == "fp32" else narrowing_of(graph),
        random_operators=tuple(operator_name(node, n) for n, node in enumerate(graph.node) if is_random(node)),
        activations={
            name: nodes[0][0].output[0]
            for name, nodes in consumers(graph).items()
            if len(nodes) == 1 and nodes[0][0].op_type in ("Relu", "Clip") and name not in outputs
        },
        nested={
            name: _operator(node, index, origins)
            for body in list(all_graphs(graph))[1:]
            for index, node in enumerate(body.node)
            for name in node.output
            if name and node.op_type != "Constant"
        },
        module_types=origins.module_types(),
        metadata={each.key: each.value for each in model.metadata_props},
    )


def _check_weight_files(facts: ModelFacts, source: str | Export, key: Key, cache: Cache) -> None:
    path = facts.path
    for name in facts.external_files:
        location = PurePosixPath(name)
        outside = ConfigError(
            f"{path} names the weight file {name!r}, which is outside its folder. Keep weights beside the model.",
            key=key,
        )
        if location.is_absolute() or ".." in location.parts:
            raise outside
        if isinstance(source, str) and source.startswith(HUB_PREFIX):
            fetch(f"{source.rpartition('/')[0]}/{location}", key, cache, export_name=name)
            continue
        weights = (path.parent / name).resolve()
        if not weights.is_file():
            raise ConfigError(f"{path} needs the weight file {name!r} beside it. Copy that too.", key=key)
        # A model that is itself a link, as in a hub's cache, may have its weights beside the link's target.
        if not any(weights.is_relative_to(home) for home in (path.parent.resolve(), path.resolve().parent)):
            raise outside
        if what := other_kind_of_file(weights, only_pointers=True):
            raise ConfigError(f"{weights} {what}", key=key)


def load_model(source: str | Export, key: Key, cache: Cache) -> ModelFacts:
    """Fetches the model and its external weight files, which must lie in its own folder."""
    with fetched(source, key, cache, export_name=MODEL_FILE) as path:
        if path.is_dir():
            raise ConfigError(f"{path} is a folder. Name the .onnx file in it.", key=key)
        if what := other_kind_of_file(path):
            raise ConfigError(f"{path} {what}", key=key)
        try:
            facts = replace(_read_facts(_Content(file_digest(path), path, key)), path=path)
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ConfigError(f"{path} is a damaged ONNX model. Export or download it again.", key=key) from error
        _check_weight_files(facts, source, key, cache)
    return replace(facts, digest=model_digest(path, facts.external_files)) if facts.external_files else facts


def has_external_weights(export: Path) -> bool:
    """An export's folder holds only the model, its weight files and its recipe."""
    return any(path.name not in (MODEL_FILE, RECIPE_FILE) for path in export.parent.iterdir())
