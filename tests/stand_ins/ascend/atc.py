"""Compiles ONNX into a list of fused operators, which `chip` runs."""

import json
import pickle
import re
import sys
from pathlib import Path

import numpy as np

from tests.ascend import node, write_graph
from tests.stand_ins.ascend import chip, fail, mode, options

FLAGS = {
    "model", "framework", "output", "soc_version", "input_shape", "input_format", "output_type", "precision_mode",
    "precision_mode_v2", "op_select_implmode", "fusion_switch_file", "buffer_optimize", "insert_op_conf", "log", "mode",
    "om", "json", "allow_hf32", "external_weight",
}  # fmt: skip
MODES = {
    "precision_mode": {"force_fp16", "force_fp32", "allow_mix_precision", "must_keep_origin_dtype"},
    "precision_mode_v2": {"fp16", "origin", "mixed_float16"},
}
HF32_CHIPS = r"Ascend910(B[1-4]|B2C|B4-1|_93\d\d)"
#: The operators that compute in HF32 on those chips, for each value of --allow_hf32.
HF32_KINDS = {"": ["Conv"], "true": ["Conv", "Gemm", "MatMul"], "false": []}
TYPES = {"Conv": "Conv2D", "Gemm": "MatMulV2", "MatMul": "MatMulV2", "GlobalAveragePool": "ReduceMeanD"}


def refuse(code, message):
    fail(f"ATC run failed, Please check the detail log, Try 'atc --help' for more information\n{code}: {message}", 255)


def input_shapes(graph, text, weights):
    given = dict(item.rpartition(":")[::2] for item in text.split(";") if item)
    shapes = {}
    for value in (value for value in graph.input if value.name not in weights):
        declared = [dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim]
        shapes[value.name] = list(map(int, given.pop(value.name).split(","))) if value.name in given else declared
        if -1 in shapes[value.name]:
            refuse("E10001", f"Value [-1] for parameter [{value.name}] is invalid. Reason: set --input_shape.")
    for name in given:
        refuse("E10016", f"Opname [{name}] specified in [--input_shape] is not found in the model.")
    return shapes


def fuse(graph, weights, passes):
    """Folds a BatchNormalization into its Conv, and appends a Relu to a Conv or a product."""
    from onnx import helper

    operators, readers = [], [name for each in graph.node for name in each.input] + [out.name for out in graph.output]
    for each in graph.node:
        if each.op_type not in chip.KERNELS:
            refuse("E19010", f"No parser is registered for Op [{each.name}, optype [ai.onnx::17::{each.op_type}]].")
        before = next(
            (op for op in operators if op["output"] == each.input[0] and readers.count(op["output"]) == 1), {}
        )
        attributes = {a.name: helper.get_attribute_value(a) for a in each.attribute}
        is_open = before and not before["relu"]
        if is_open and each.op_type == "BatchNormalization" and before["kind"] == "Conv" and passes["GraphFusion"]:
            scale, shift, mean, variance = (weights[name] for name in each.input[1:])
            factor = scale / np.sqrt(variance + attributes.get("epsilon", 1e-5))
            x, w, *bias = before["inputs"]
            weights[f"{each.name}.w"] = weights[w] * factor[:, None, None, None]
            weights[f"{each.name}.b"] = ((weights[bias[0]] if bias else 0) - mean) * factor + shift
            before["inputs"] = [x, f"{each.name}.w", f"{each.name}.b"]
        elif is_open and each.op_type == "Relu" and before["kind"] in ("Conv", "Gemm") and passes["UBFusion"]:
            before["relu"] = True
        else:
            before = {"kind": each.op_type, "inputs": list(each.input), "attributes": attributes, "relu": False}
            operators.append(before := before | {"originals": []})
        before["originals"].append(each.name)
        before |= {"output": each.output[0], "name": "".join(before["originals"])}
    return operators


def convert(flags):
    import onnx

    for name in ("model", "framework", "output", "soc_version"):
        if name not in flags:
            refuse("E10007", f"[--{name}] is required.")
    if flags["framework"] != "5" or flags["output"].endswith(".om"):
        refuse("E10001", "--framework must be 5, and --output has no suffix.")
    if not re.fullmatch(rf"Ascend(310|310P[13]|310B[14]|910[AB])|{HF32_CHIPS}", flags["soc_version"]):
        refuse("E10001", f"Value [{flags['soc_version']}] for parameter [--soc_version] is invalid.")
    chosen = [(name, flags[name]) for name in MODES if name in flags] or [("precision_mode", "force_fp16")]
    if len(chosen) > 1 or chosen[0][1] not in MODES[chosen[0][0]]:
        refuse("E10001", f"Value {chosen} is invalid.")
    has_hf32, allow_hf32 = re.fullmatch(HF32_CHIPS, flags["soc_version"]), flags.get("allow_hf32", "")
    if allow_hf32 not in HF32_KINDS:
        refuse("E10005", f"Value [{allow_hf32}] for parameter [--allow_hf32] must be true or false.")
    if allow_hf32 and not has_hf32:
        fail("[ERROR] atc: unrecognized option '--allow_hf32'")  # The toolkit may be older than HF32.
    switches = (
        json.loads(Path(flags["fusion_switch_file"]).read_text())["Switch"] if "fusion_switch_file" in flags else {}
    )
    names = {"GraphFusion": "ConvBatchnormFusionPass", "UBFusion": "TbeCommonRules0FusionPass"}
    passes = {
        kind: {"on": True, "off": False}[switches.get(kind, {}).get(name, switches.get(kind, {}).get("ALL", "on"))]
        for kind, name in names.items()
    }
    Path("kernel_meta").mkdir(exist_ok=True)
    graph = onnx.load(flags["model"]).graph
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    # The 310 has no matrix unit for float32.
    is_wide = chosen[0][1] in ("force_fp32", "must_keep_origin_dtype", "origin") and flags["soc_version"] != "Ascend310"
    model = {
        "name": Path(flags["output"]).name,
        "dtype": "float32" if is_wide else "float16",
        "hf32": HF32_KINDS["" if mode("hf32-reserved") else allow_hf32] if has_hf32 else [],
        "inputs": input_shapes(graph, flags.get("input_shape", ""), weights),
        "operators": fuse(graph, weights, passes),
        "outputs": [value.name for value in graph.output][:: -1 if mode("reordered") else 1],
    }
    used = {name for op in model["operators"] for name in op["inputs"]} & weights.keys()
    model["weights"] = {name: weights[name].astype(model["dtype"]) for name in used}
    values, _ = chip.infer(model, [np.zeros(shape, np.float32) for shape in model["inputs"].values()])
    model["shapes"] = {name: value.shape for name, value in values.items()}
    if flags.get("external_weight") == "1":
        (folder := Path(flags["output"]).with_name("weight")).mkdir()
        model["weight_files"] = {name: f"weight_{index}" for index, name in enumerate(used)}
        for name, file in model["weight_files"].items():
            (folder / file).write_bytes(pickle.dumps(model["weights"].pop(name)))
    if not mode("no-om"):
        Path(f"{flags['output']}.om").write_bytes(pickle.dumps(model))


def describe(model, path):
    dtype = {"float16": "DT_FLOAT16", "float32": "DT_FLOAT"}[model["dtype"]]
    nodes, makers = [], {}

    def form(tensor):
        return {"shape": model["shapes"][tensor], "order": "NCHW" if len(model["shapes"][tensor]) == 4 else "ND"}

    for index, name in enumerate(model["inputs"]):
        makers[name] = f"trans_TransData_{index}"
        nodes.append(node(name, "Data", dtype="DT_FLOAT", **form(name)))
        nodes.append(node(makers[name], "TransData", [name], fused=[], origin=name, dtype=dtype, **form(name)))
    for op in model["operators"]:
        inputs, is_fused = [makers[name] for name in op["inputs"] if name in makers], len(op["originals"]) > 1
        makers[op["output"]] = inputs[0] if op["kind"] == "Flatten" else op["name"]
        fusion = {"fused": op["originals"], "origin": op["originals"][-1]} if is_fused else {}
        if op["kind"] in model["hf32"]:
            fusion["_op_impl_mode_enum"] = {"i": 64}
        if op["kind"] != "Flatten":
            kind = TYPES.get(op["kind"], op["kind"])
            nodes.append(node(op["name"], kind, inputs, dtype=dtype, **fusion, **form(op["output"])))
    casts = [f"trans_Cast_{index}" for index in range(len(model["outputs"]))]
    for cast, name in zip(casts, model["outputs"], strict=True):
        nodes.append(node(cast, "Cast", [makers[name]], fused=[], dtype="DT_FLOAT", **form(name)))
    listed = [f"{makers[name]}:0:{name}" for name in model["outputs"]]
    write_graph(path, [*nodes, node("Node_Output", "NetOutput", casts)], model["name"], listed)


def main():
    print("ATC start working now, please wait for a moment.")
    flags = options(sys.argv[1:], FLAGS, "atc")
    describe(chip.load(flags["om"]), flags["json"]) if flags.get("mode") == "1" else convert(flags)
    print("ATC run success, welcome to the next use.\nW11001: Op [x] does not hit the high-priority library.")
