"""What another package needs to add a kind of model, runtime, device or app. docs/extend-goldrun.md shows how."""

from goldrun.models.onnx.model import OnnxModel
from goldrun.schemas.config.apps import AppConfig, ModelAppConfig
from goldrun.schemas.config.devices import DeviceConfig
from goldrun.schemas.config.fields import LocalPath
from goldrun.schemas.config.root import Config, ProfileConfig
from goldrun.schemas.executions import Capabilities, Dump, Execution, Exported, Form, Profile, Time, View
from goldrun.schemas.graphs import Node, Piece, ReplayError, Review, Size, UnknownWork
from goldrun.schemas.interfaces import (
    AlternatingRuntime,
    App,
    CommandResult,
    CompilingDevice,
    Device,
    Graph,
    Model,
    ProfilingDevice,
    Runtime,
    Site,
    SourceModel,
    SteppingRuntime,
)
from goldrun.schemas.profiles import OperatorProfile, OperatorTime
from goldrun.schemas.records import Batch, Build, InputSet, ModelFacts, Operator, RawDumps, Timing
from goldrun.schemas.tensors import Packing, Quantisation, RawTensor, TensorSpec
from goldrun.store.cache import Cache
from goldrun.system.hashing import file_digest
from goldrun.system.process import run_process

__all__ = [
    "AlternatingRuntime", "App", "AppConfig", "Batch", "Build", "Cache", "Capabilities", "CommandResult",
    "CompilingDevice", "Config", "Device", "DeviceConfig", "Dump", "Execution", "Exported", "Form", "Graph", "InputSet",
    "LocalPath", "Model", "ModelAppConfig", "ModelFacts", "Node", "OnnxModel", "Operator", "OperatorProfile",
    "OperatorTime", "Packing", "Piece", "Profile", "ProfileConfig", "ProfilingDevice", "Quantisation", "RawDumps",
    "RawTensor", "ReplayError", "Review", "Runtime", "Site", "Size", "SourceModel", "SteppingRuntime", "TensorSpec",
    "Time", "Timing", "UnknownWork", "View", "file_digest", "run_process",
]  # fmt: skip
