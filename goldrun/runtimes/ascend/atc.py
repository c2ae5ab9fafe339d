"""Converts an ONNX model with atc, and reads what came of it."""

import json
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from goldrun.models.copies import copy_model
from goldrun.runtimes.ascend.dumps.graph import Graph, GraphError, read_graph
from goldrun.runtimes.ascend.toolkit import INSTALL, on_host
from goldrun.schemas.config.ascend import AscendAppConfig
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.errors import BuildError, ConfigError
from goldrun.schemas.interfaces import CommandResult
from goldrun.schemas.records import Entry, ModelFacts
from goldrun.schemas.tensors import Shape
from goldrun.store.cache import Cache
from goldrun.store.sources import command_dependencies
from goldrun.system.hashing import file_digest

#: In a build.
MODEL_FOLDER = "model"
_GRAPH, _NODES, _SWITCHES = "goldrun-graph.json", "goldrun-nodes.json", "fusion.cfg"
_SECOND_FLAG = ("fp16", "origin", "mixed_float16", "mixed_bfloat16")
_NARROW: dict[str, Precision] = {"DT_BF16": "bf16", "DT_FLOAT16": "fp16"}
#: The A2, A3 and 950 families. A plain Ascend910B is of the generation before.
_HF32_CHIPS = re.compile(r"Ascend(910B\d|910_|950)")
#: It ends the name of an output that holds a scalar as a vector of one element.
_AS_VECTOR = "__goldrun_vector"


@dataclass(frozen=True)
class Compiled:
    graph: Graph
    #: For each of the model's nodes, by the name that atc saw: the tensors that it writes.
    nodes: dict[str, list[str]]

    @classmethod
    def read(cls, build: Path) -> "Compiled":
        folder = build / MODEL_FOLDER
        return cls(read_graph(folder / _GRAPH), json.loads((folder / _NODES).read_bytes()))

    @property
    def narrowest(self) -> Precision | None:
        """Whatever the mode, a chip may have an operator only in half precision."""
        types = {output.dtype for operator in self.graph.operators.values() for output in operator.outputs}
        return next((precision for name, precision in _NARROW.items() if name in types), None)

    @property
    def uses_hf32(self) -> bool:
        return any(operator.uses_hf32 for operator in self.graph.operators.values())

    @property
    def output_names(self) -> list[str]:
        """The ONNX model's names for the outputs, in the compiled order, if the graph records them."""
        return [name.removesuffix(_AS_VECTOR) for name in self.graph.output_names]


def declared_precision(mode: str, model: ModelFacts) -> Precision:
    if model.precision == "int8" or mode in ("must_keep_origin_dtype", "origin"):
        return model.precision
    return "fp32" if mode == "force_fp32" else "bf16" if "bf" in mode else "fp16"


def find_atc(app: AscendAppConfig) -> Path:
    found = on_host(app, ["sh", "-c", "command -v atc"])
    if found.exit_code:
        raise BuildError(" ".join(filter(None, ("atc was not found.", found.output.strip(), INSTALL))))
    return Path(found.output.splitlines()[-1]).resolve()


def toolkit_identity(app: AscendAppConfig) -> tuple[str, int]:
    """atc has no flag for its version, but its real path holds that, and an upgrade in place rewrites it."""
    return str(atc := find_atc(app)), atc.stat().st_mtime_ns


def _switches(app: AscendAppConfig) -> dict[str, dict[str, str]]:
    chosen = {"GraphFusion": app.fusion_switches.graph, "UBFusion": app.fusion_switches.ub}
    rest = {} if app.fusion else {"ALL": False}
    return {
        kind: {name: "on" if is_on else "off" for name, is_on in (rest | passes).items()}
        for kind, passes in chosen.items()
        if rest or passes
    }


def _flags(app: AscendAppConfig, model: ModelFacts, shapes: Mapping[str, Shape]) -> list[str]:
    for name in (name for name in shapes if ";" in name):
        raise ConfigError(f"atc cannot be given the shape of an input named {name!r}. Rename it in the model.")
    sizes = ";".join(f"{name}:{','.join(map(str, shape))}" for name, shape in shapes.items() if shape)
    flags = {
        "soc_version": app.soc_version,
        "input_shape": sizes,
        "precision_mode" + "_v2" * (app.precision_mode in _SECOND_FLAG): app.precision_mode,
        "fusion_switch_file": _SWITCHES * bool(_switches(app)),
        "buffer_optimize": "off_optimize" * (not app.fusion),
    }
    is_users_choice = any(flag.lstrip("-").startswith("allow_hf32") for flag in app.atc_flags)
    if _HF32_CHIPS.match(app.soc_version) and declared_precision(app.precision_mode, model) == "fp32":
        # By default, these chips round a float32 convolution's operands to 11 bits.
        flags["allow_hf32"] = "" if is_users_choice else "false"
    return [*(f"--{name}={value}" for name, value in flags.items() if value), *app.atc_flags]


def _prepare(path: Path, scalars: Sequence[str]) -> dict[str, list[str]]:
    """Rewrites the model for atc and ais_bench. Returns the tensors that each of its own nodes writes."""
    import onnx_ir as ir

    from goldrun.models.onnx.editing import load_dense, name_nodes

    model = ir.from_proto(load_dense(path))
    # Dumps pair through the nodes' names, so atc must neither invent one nor meet one twice.
    name_nodes(graph := model.graph)
    nodes, tape = {str(node.name): [str(value.name) for value in node.outputs] for node in graph}, ir.tape.Tape(graph)
    for slot, output in enumerate(graph.outputs):
        if output.name in scalars:  # ais_bench cannot save an output that has no axis.
            vector = ir.Value(name=f"{output.name}{_AS_VECTOR}", type=output.type, shape=ir.Shape([1]))
            shape = tape.initializer(ir.tensor([1], ir.DataType.INT64), f"{vector.name}_shape")
            graph.outputs[slot] = tape.op("Reshape", [output, shape], name=f"{vector.name}_reshape", output=vector)
    ir.save(model, path)
    return nodes


def _failure(what: str, result: CommandResult) -> BuildError:
    return BuildError(f"atc {what}. It {result.complaint(lines=20)}").with_log("atc", result.output)


def _convert(
    app: AscendAppConfig, model: ModelFacts, flags: list[str], scalars: Sequence[str], scratch: Path, folder: Path
) -> None:
    nodes = _prepare(source := copy_model(model, scratch / "model.onnx"), scalars)
    (scratch / _SWITCHES).write_text(json.dumps({"Switch": _switches(app)}, indent=1))
    (scratch / "om").mkdir()
    result = on_host(
        app, ["atc", f"--model={source.name}", "--framework=5", f"--output=om/{app.om_name}", *flags], scratch
    )
    made = [path for path in scratch.glob("om/*.om") if path.stat().st_size]
    if result.exit_code or len(made) != 1:
        raise _failure(f"did not convert {model.path.name} for {app.soc_version}", result)
    result = on_host(app, ["atc", "--mode=1", f"--om=om/{made[0].name}", f"--json={_GRAPH}"], scratch)
    if result.exit_code or not (scratch / _GRAPH).exists():
        raise _failure("did not write the compiled graph", result)
    try:
        read_graph(scratch / _GRAPH)
    except GraphError as error:
        raise _failure(f"wrote a graph that cannot be read ({error.__cause__})", result) from error
    made[0].rename(made[0].with_stem(app.om_name))
    # The whole folder, since --external_weight leaves the weights beside the model.
    shutil.move(scratch / "om", folder)
    shutil.move(scratch / _GRAPH, folder)
    (folder / _NODES).write_text(json.dumps(nodes))


def compile_model(app: AscendAppConfig, model: ModelFacts, shapes: Mapping[str, Shape], cache: Cache) -> Entry:
    tool, flags = (*toolkit_identity(app), file_digest(Path(__file__))), _flags(app, model, shapes)
    scalars = [] if app.sources else [spec.name for spec in model.outputs if spec.shape == ()]

    def make(entry: Path) -> None:
        # Away from the store: atc leaves kernel_meta where it runs, and refuses many characters in a path.
        with tempfile.TemporaryDirectory(prefix="goldrun-atc-") as scratch:
            _convert(app, model, flags, scalars, Path(scratch), entry / MODEL_FOLDER)

    files = command_dependencies(app.atc_flags, Path("/"), (), ("app", "atc_flags"))
    return cache.get("build", (model.digest, flags, scalars, _switches(app), app.om_name, files, tool), make)
