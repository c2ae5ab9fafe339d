"""Writes Ascend's dump files and graph JSON from their specification. It shares no code with goldrun's readers."""

import json
import math
import re
from pathlib import Path

import numpy as np

TYPES = {
    "undefined": 0, "float32": 1, "float16": 2, "int8": 3, "uint8": 4, "int16": 5, "uint16": 6, "int32": 7, "int64": 8,
    "uint32": 9, "uint64": 10, "bool": 11, "float64": 12, "string": 13, "complex64": 16, "complex128": 17,
    "resource": 23, "bfloat16": 27, "uint1": 29, "hifloat8": 33, "float8_e5m2": 34, "float8_e4m3fn": 35,
}  # fmt: skip
LAYOUTS = {
    "NCHW": 0, "NHWC": 1, "ND": 2, "NC1HWC0": 3, "FRACTAL_Z": 4, "NC1HWC0_C04": 12, "HWCN": 16, "NDHWC": 27,
    "FRACTAL_NZ": 29, "NCDHW": 30, "DHWCN": 31, "NDC1HWC0": 32, "FRACTAL_Z_3D": 33,
}  # fmt: skip
TIME = 1_700_000_000_000_000


def up(size, block):
    return (size + block - 1) // block


def pack(x, layout, order="NCHW", groups=1, padding=0, c0=None):
    """Puts each element where the layout's formula says."""
    c0 = c0 or (32 if x.dtype.itemsize == 1 else 16)
    if layout == "ND":
        return x
    if layout == "FRACTAL_NZ":
        x = np.atleast_2d(x)
        *b, m, k = np.indices(x.shape, sparse=True)
        y = np.full((*x.shape[:-2], up(x.shape[-1], c0), up(x.shape[-2], 16), 16, c0), padding, x.dtype)
        y[*b, k // c0, m // 16, m % 16, k % c0] = x
        return y
    if sorted(layout) == sorted(order):
        return np.einsum(f"{order}->{layout}", x).copy()
    at, size = dict(zip(order, np.indices(x.shape, sparse=True), strict=True)), dict(zip(order, x.shape, strict=True))
    n, c, d, h, w = (at.get(axis, 0) for axis in "NCDHW")
    N, C, D, H, W = (size.get(axis, 1) for axis in "NCDHW")
    if layout == "NC1HWC0":
        shape, where = (N, up(C, c0), H, W, c0), (n, c // c0, h, w, c % c0)
    elif layout == "NDC1HWC0":
        shape, where = (N, D, up(C, c0), H, W, c0), (n, d, c // c0, h, w, c % c0)
    else:
        each = N // groups
        E = min(groups, math.lcm(math.lcm(C, c0) // C, math.lcm(each, 16) // each))
        C1, g = up(E * C, c0), n // each
        ci, co = g % E * C + c, g % E * each + n % each
        shape = (up(groups, E) * D * C1 * H * W, up(E * each, 16), 16, c0)
        where = ((((g // E * D + d) * C1 + ci // c0) * H + h) * W + w, co // 16, co % 16, ci % c0)
    y = np.full(shape, padding, x.dtype)
    y[where] = x
    return y


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value) if value else b""
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def tensor(x, layout="ND", order="NCHW", groups=1, padding=0, **header):
    """A tensor for `dump_bytes`. `header` overrides what is written about it."""
    x = np.asarray(x)
    y = pack(x, layout, order, groups, padding)
    facts = {"dtype": x.dtype.name, "layout": layout, "shape": y.shape, "original_shape": x.shape, "size": y.nbytes}
    return {"payload": y.tobytes(), "groups": groups, "order": order, "origin": None, "address": 0, **facts, **header}


def _describe(entry, output, version):
    def shape(number, dims):
        return field(number, field(1, b"".join(map(varint, dims))))

    data, size, original, groups, address = (5, 6, 7, 8, 9) if output else (4, 5, 6, 7, 8)
    parts = [field(1, TYPES[entry["dtype"]]), field(2, LAYOUTS[entry["layout"]]), shape(3, entry["shape"])]
    if output and entry["origin"]:
        parts.append(field(4, field(1, entry["origin"]) + field(4, LAYOUTS[entry["order"]])))
    parts.append(field(data, entry["payload"]) if version == 1 else field(size, entry["size"]))
    parts += [
        shape(original, entry["original_shape"]),
        field(groups, entry["groups"]),
        field(address, entry["address"]),
    ]
    return field(3 if output else 4, b"".join(parts))


def dump_bytes(name, outputs, inputs=(), version=2):
    described = [_describe(each, True, version) for each in outputs] + [
        _describe(each, False, version) for each in inputs
    ]
    header = field(1, f"{version}.0") + field(2, TIME) + b"".join(described) + field(6, name)
    if version == 1:
        return header
    return len(header).to_bytes(8, "little") + header + b"".join(each["payload"] for each in (*inputs, *outputs))


def file_form(name):
    return re.sub(r"[ ./\\]", "_", name)


def write_dump(folder, name, outputs, inputs=(), op_type="Op", task=1, version=2):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    file = f"{op_type}.{file_form(name)}.{task}.0.{TIME + task}"
    if len(file) > 255:
        with (folder / "mapping.csv").open("a") as mapping:
            mapping.write(f"{10**18 + task},{file}\n")
        file = str(10**18 + task)
    (folder / file).write_bytes(dump_bytes(name, outputs, inputs, version))
    return folder / file


def write_golden(folder, name, array, index=0):
    Path(folder).mkdir(parents=True, exist_ok=True)
    np.save(Path(folder) / f"{file_form(name)}.{index}.{TIME}.npy", array)


def node(name, op_type, inputs=(), fused=None, origin=None, order="ND", shape=(), dtype="DT_FLOAT16", **attributes):
    attr = [{"key": key, "value": value} for key, value in attributes.items()]
    if fused is not None:
        attr.append({"key": "_datadump_original_op_names", "value": {"list": {"s": fused} if fused else {}}})
    output = {"origin_format": {"s": order}, "origin_shape": {"list": {"i": list(shape)}}}
    if origin:
        output |= {"_datadump_origin_name": {"s": origin}, "_datadump_origin_output_index": {"i": 0}}
    description = {"dtype": dtype, "attr": [{"key": key, "value": value} for key, value in output.items()]}
    outputs = [] if op_type == "NetOutput" else [description]
    return {
        "name": name,
        "type": op_type,
        "input": [f"{each}:0" for each in inputs],
        "attr": attr,
        "output_desc": outputs,
    }


def write_graph(path, nodes, name="net", outputs=()):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    operators = [{**each, "id": index} if index else each for index, each in enumerate(nodes)]
    listed = {"attr": [{"key": "attr_model_out_nodes_name", "value": {"list": {"s": outputs}}}]} if outputs else {}
    Path(path).write_text(json.dumps({"name": name, **listed, "graph": [{"name": name, "op": operators}]}))
    return path
