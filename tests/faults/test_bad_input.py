"""Input past the limits, under caps on memory and time; damaged files of each kind; and the kernel under sanitizers."""

import copy
import json
import pickle
import random
import resource
import subprocess
import sys
from contextlib import suppress

import numpy as np
import onnx
import pytest

import goldrun
from goldrun.data.labels.numbers import read_labels
from goldrun.models.onnx.facts import load_model
from goldrun.profiles.files import import_profile
from goldrun.runtimes.ascend.doctor import read_chips
from goldrun.runtimes.ascend.dumps.folders import true_names
from goldrun.runtimes.ascend.dumps.graph import read_graph
from goldrun.runtimes.native.report import read_regions
from goldrun.schemas.config.cases import expand_cases, load_document
from goldrun.schemas.profiles import Peaks
from goldrun.store.cache import Cache
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import load, open_npy
from tests import ascend
from tests.boards import need
from tests.project import MLP, ROOT, WEIGHTS, make_model
from tests.stand_ins.ascend.npu_smi import TABLE

CHECK_EACH = """
import json, sys
from click.testing import CliRunner
from goldrun.cli import main
runs = (CliRunner().invoke(main, words) for words in json.loads(sys.argv[1]))
print(json.dumps([(done.exit_code, done.output) for done in runs]))
"""


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.slow
def test_input_past_the_limits_is_refused_within_caps_on_memory_and_time(project):
    base = project.config().read_text()
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (%d, 8)}\n" % 2**55
    project.write("huge.npy", b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header)
    project.write("long.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff" + b" " * 10**6)
    np.save(project.folder / "pickled.npy", np.array([Trap()])), project.write("plain.npy", pickle.dumps(Trap()))
    np.savez(project.folder / "pickled.npz", x=np.array([Trap()]))
    project.write("Op.a.1.1.1700000000000000", (2**60).to_bytes(8, "little") + bytes(100))
    for name, location in {"up": "../weights", "absolute": "/etc/hostname", "link": "weights"}.items():
        model = make_model(MLP, WEIGHTS)
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
        project.write(f"sub/{name}.onnx", model.SerializeToString())
    (project.folder / "sub" / "weights").symlink_to(project.write("weights", bytes(512)))
    aliases = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(20))
    configs = {
        f"{base}# {'x' * 2**20}": "larger than 1 MB",
        f"a0: &a0 x\n{aliases}": "expands to more than",
        f"a: {'[' * 100_000}": "nested more than",
        f"{base}sweep: { ({f'dims.d{n}': [1, 2] for n in range(60)}) }": "the limit is 10000",
        f"{base}samples: {10**12}": "less than or equal to 1000000",
        f"{base}inputs: {{x: {{shape: [{10**12}, 8]}}}}": "too large to seed",
        f"{base}seed: {'9' * 100_000}": "seed",
        f"{base}inputs: {{x: {{file: huge.npy}}}}": "its header promises",
        f"{base}inputs: {{x: {{file: long.npy}}}}": "not a .npy file",
        f"{base}inputs: {{x: {{file: plain.npy}}}}": "not a .npy file",
        **{f"{base}inputs: {{x: {{file: pickled.{kind}}}}}": "not numbers" for kind in ("npy", "npz")},
        **{base.replace("model.onnx", f"sub/{name}.onnx"): "outside its folder" for name in ("up", "absolute", "link")},
    }
    commands = [["check", project.write(f"{n}.yaml", text).name] for n, text in enumerate(configs)]
    commands.append(["convert", "-d", "Op.a.1.1.1700000000000000", "-out", "out"])

    def caps():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (40, 40))

    printed = subprocess.check_output(
        [sys.executable, "-c", CHECK_EACH, json.dumps(commands)], cwd=project.folder, preexec_fn=caps
    )
    for (status, output), expected in zip(json.loads(printed), [*configs.values(), "header claims"], strict=True):
        assert (status > 1, expected in output, "Traceback" in output) == (True, True, False), output[:500]
    assert not (project.folder / "unpickled").exists()


JUNK = [None, True, -1, 0, 1e308, 10**30, "", "x", "-1", [], [[]], {}, {"a": None}]
BYTES = [b"", b"\0", b"\xff", b"-", b"9" * 25, b"\n", b'"', b",", b":", b"{", b"[", b"e999", b"nan", b" "]


def with_a_value_replaced(document, draw):
    document = place = copy.deepcopy(document)
    while True:
        key = draw.choice(list(place) if isinstance(place, dict) else range(len(place)))
        if not (place[key] and isinstance(place[key], dict | list)) or draw.random() < 0.15:
            place[key] = draw.choice(JUNK)
            return json.dumps(document).encode()
        place = place[key]


def with_bytes_replaced(content, draw):
    for _ in range(draw.randint(1, 3)):
        at = draw.randrange(len(content) + 1)
        content = content[:at] + draw.choice([*BYTES, draw.randbytes(1)]) + content[at + draw.choice((0, 1, 1, 8)) :]
    return content


def imported(path):
    import_profile(path, path.parent / "out", Peaks(), 0)


METRICS = {"rawTime": 5.0, "time": 1.0, "flops": 0.5, "rawFlops": 9.0, "rawBytesAccessedArray": [4.0]}
OP_NODE = {"name": "a", "metrics": METRICS, "xla": {"category": "c"}}
GRAPH = [ascend.node("x", "Data"), ascend.node("a", "Relu", ["x"], ["r"], "r", "NCHW", (1, 2))]
KERNEL = {
    "cat": "Node",
    "name": "a_kernel_time",
    "ts": 1,
    "dur": 2,
    "ph": "X",
    "args": {"op_name": "Relu", "provider": "CPU"},
}
CONFIG = {
    "name": "n", "dims": {"N": 1}, "app": {"kind": "onnx", "model": "m.onnx"}, "inputs": {"x": "float32 [N, 2]"},
    "devices": {"a": {"kind": "ssh", "host": "h", "affinity": "0-3", "set": {"seed": 1}}}, "golden": {"run": "a b"},
    "sweep": {"app.precision": ["fp16", "int8"]}, "exclude": [{"app.precision": "int8"}], "schedule": "0 2 * * *",
    "waivers": [{"reason": "r", "until": "2030-01-01", "case": {"device": "a"}}], "gates": {"tensors": {"y": {}}},
}  # fmt: skip
NPY = b"\x93NUMPY\x01\x00:\x00{'descr': '<f4', 'fortran_order': False, 'shape': (2, 1)}\n" + bytes(8)
STORED = {"name": "a", "sample": 0, "file": "a", "dtype": "int8", "shape": [1]}
SUMMARY = (
    b"Op Name,OP Type,Task Start Time(us),Task Duration(us),Input Shapes,Input Data Types,Output Shapes,cube_fops\n"
    b'a,MatMul,17364054438.5\t,2.5,"""2,3;3,4""",FLOAT;FLOAT,"""2,4""",7\nb,Relu,17364054449.5\t,1,N/A,N/A,N/A,N/A\n'
)
REPORT = b"iteration 5\npeak_kb 9\nregion 0 1 4 a\nwork 1 2\nregion 1 1 2 b\nend\n"
#: A sound file of each kind, as bytes or as JSON, and its reader. Dump files have a test of their own.
PARSERS = {
    "net.yaml": (CONFIG, lambda path: expand_cases(load_document(path))),
    "x.npy": (NPY, lambda path: load(open_npy(path)).tobytes()),
    "m.onnx": (make_model(MLP).SerializeToString(), lambda path: load_model(str(path), ("m",), Cache(path.parent))),
    "graph.json": (
        {"name": "m", "graph": [{"name": "m", "op": GRAPH}]},
        lambda path: read_graph(path).origin(("a", 0)),
    ),
    "manifest.json": (
        {"format_version": 1, "skipped": {}, "tensors": [STORED]},
        lambda path: TensorFolder.read(path.parent),
    ),
    "mapping.csv": (b"123,Conv.a.1.2.3\n45,Relu.b.1.2.3\n", lambda path: true_names(path.parent)),
    "labels.txt": (b"label\n1\n2\n", lambda path: read_labels(path, ["0", "1"])),
    "op_summary.csv": (SUMMARY, imported),
    "op_profile.json": ({"byCategory": {**OP_NODE, "children": [{**OP_NODE, "children": [OP_NODE]}]}}, imported),
    "trace.json": ([KERNEL, {"cat": "Session", "name": "model_run", "ts": 0, "dur": 9, "ph": "X"}], imported),
    "report": (REPORT, lambda path: read_regions(path.parent, 0)),
    "npu-smi": (TABLE.format("OK").encode(), lambda path: read_chips(path.read_text(errors="replace"))),
}


@pytest.mark.parametrize("count", [80, pytest.param(3000, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", PARSERS)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path, name, count):
    (sound, read), draw = PARSERS[name], random.Random(name)
    content = sound if isinstance(sound, bytes) else json.dumps(sound).encode()
    (path := tmp_path / name).write_bytes(content)
    read(path)
    for number in range(count):
        by_value = content is not sound and number % 3
        path.write_bytes(
            damaged := with_a_value_replaced(sound, draw) if by_value else with_bytes_replaced(content, draw)
        )
        try:
            with suppress(goldrun.GoldrunError):
                read(path)
        except Exception as error:
            error.add_note(repr(damaged))
            raise


def test_the_kernel_is_clean_under_the_address_and_undefined_behaviour_sanitizers(tmp_path):
    kernel, flags = (
        ROOT / "goldrun" / "tensors" / "kernel",
        ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover"],
    )
    sources = [ROOT / "tests" / "faults" / "exercise_kernel.c", *(set(kernel.glob("*.c")) - {kernel / "module.c"})]
    subprocess.run([need("cc"), *flags, "-I", kernel, *sources, "-lm", "-o", tmp_path / "exercise"], check=True)
    done = subprocess.run(
        [tmp_path / "exercise"], env={"ASAN_OPTIONS": "detect_leaks=0"}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr, int(done.stdout or 0) > 10_000) == (0, "", True)
