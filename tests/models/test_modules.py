"""What PyTorch's exporters leave in an ONNX file tells each operator's module."""

import subprocess
import sys

import onnx
import pytest
from onnx import helper

from goldrun.models.onnx.model import OnnxModel
from tests.project import ROOT, make_model

SCOPES, CLASSES, TRACE = (f"pkg.torch.onnx.{key}" for key in ("name_scopes", "class_hierarchy", "stack_trace"))


def block(path):
    return [("Gemm", f"{path}.fc"), ("Relu", f"{path}.relu"), ("Sub", path), ("Relu", f"{path}.relu")]


#: This is what `Net.forward` runs, as read from its code.
NET = [
    *[("Gemm", "stem.0.0"), ("Tanh", "stem.0.1"), ("Sigmoid", "stem.1")],
    *block("layers.0"),
    *block("layers.1"),
    *block("twice"),
    *block("twice"),
    *[("LayerNormalization", "ln"), ("LayerNormalization", "ln_1"), ("Softplus", "act_1")],
    *block("heads.box"),
    ("Sin", ""),
]


def opened(project, name="model.onnx"):
    return OnnxModel(str(project.folder / name), ("app", "model"), project.store.cache)


def origins(operators):
    return [(each.module, each.module_type, each.line) for each in operators]


def main_operators(operators):
    return [(each.op_type, each.module) for each in operators if each.op_type in dict(NET)]


def one_operator(project, metadata=None, name="relu", producer="pytorch"):
    model = make_model("m (float[2] x) => (float[2] y) { t = Relu(x)\n y = Neg(t) }")
    model.producer_name, node = producer, model.graph.node[0]
    node.name = name
    node.output[0] = model.graph.node[1].input[0] = f"{name}_output_0"
    helper.set_metadata_props(node, metadata or {})
    onnx.save(model, project.folder / "model.onnx")
    return origins(opened(project).describe().tensors.values())[0]


@pytest.mark.parametrize("dynamo", [True, False])
def test_each_operator_of_a_real_export_has_its_module(project, dynamo):
    from tests.torch_nets import export

    export(project.folder / "model.onnx", dynamo=dynamo)
    model = opened(project)
    assert main_operators(model.describe().tensors.values()) == NET
    assert main_operators(model.graph().nodes) == NET


def test_the_dynamo_exporter_also_tells_classes_and_lines(project):
    from tests.torch_nets import export

    export(project.folder / "model.onnx", dynamo=True)
    source = (ROOT / "tests" / "torch_nets.py").read_text().splitlines()
    block, net = (
        next(f"torch_nets.py:{number}" for number, text in enumerate(source, 1) if text.endswith(mark))
        for mark in ("block's line.", "net's line.")
    )
    model = opened(project)
    for operators in (model.describe().tensors.values(), model.graph().nodes):
        assert origins(operators)[-3:] == [
            ("heads.box", "Block", block),
            ("heads.box.relu", "ReLU", block),
            ("", "Net", net),
        ]
    assert model.describe().module_types["stem.0"] == "Sequential"


def test_a_quantised_export_keeps_its_modules(project):
    from onnxruntime.quantization import quantize_dynamic

    from tests.torch_nets import export

    quantize_dynamic(export(project.folder / "float.onnx", dynamo=False), project.folder / "model.onnx")
    assert onnx.load(project.folder / "model.onnx").producer_name != "pytorch"
    operators = opened(project).describe().tensors.values()
    products = [each.module for each in operators if each.op_type == "MatMulInteger"]
    assert products == [module for op_type, module in NET if op_type == "Gemm"]


def test_the_operators_of_a_function_belong_to_the_module_that_calls_it(project):
    model = make_model(
        """m (float[2] x) => (float[2] y) { ["/encoder/act/Swish"] y = local.Swish(x) }
        <domain: "local", opset_import: ["" : 17]> Swish (a) => (b) { gate = Sigmoid(a)\n b = Mul(a, gate) }"""
    )
    model.producer_name = "pytorch"
    model.opset_import.add(domain="local", version=1)
    onnx.save(model, project.folder / "model.onnx")
    model = opened(project)
    for operators in (model.describe().tensors.values(), model.unfolded().tensors.values(), model.graph().nodes):
        assert [each.module for each in operators] == ["encoder.act"] * 2


def test_both_branches_of_a_decoder_that_optimum_merged_have_modules(project):
    branch = 'g () => (float[2] "/act/Relu_output_0") { ["/act/Relu"] "/act/Relu_output_0" = Relu(x) }'
    model = make_model(
        f"""m (float[2] x, bool c) => (float[2] y) {{
            ["optimum::if"] y = If<then_branch = {branch}, else_branch = {branch}>(c)
        }}"""
    )
    model.producer_name = "optimum-onnx"
    onnx.save(model, project.folder / "model.onnx")
    assert [each.module for each in opened(project).describe().operators.values()] == [None, "act", "act"]


@pytest.mark.parametrize(
    ("name", "producer", "module"),
    [
        ("/layer1/layer1.0/conv1/Relu", "pytorch", "layer1.0.conv1"),
        ("/0/0.1/Relu_2", "pytorch", "0.1"),
        ("/encoder/layer.11/output/Relu", "onnx.quantize", "encoder.layer.11.output"),
        ("/Relu", "optimum-onnx", ""),
        ("Relu_3", "pytorch", None),
        ("/a//b/Relu", "pytorch", None),
        ("/a\x1b[2J/Relu", "pytorch", None),
        ("/model/dense/Relu", "tf2onnx", None),
        ("model/dense/Relu", "", None),
    ],
)
def test_a_name_tells_a_module_only_in_a_file_from_pytorch(project, name, producer, module):
    assert one_operator(project, name=name, producer=producer) == (module, None, None)


@pytest.mark.parametrize(
    "scopes", ["", "[]", "['relu']", "[1, 2]", "['', 'a'", "[" * 100_000, "__import__('os')", "['', 'a\x1b', 'relu']"]
)
def test_garbage_in_the_metadata_tells_nothing(project, scopes):
    assert one_operator(project, {SCOPES: scopes, CLASSES: scopes, TRACE: scopes}) == (None, None, None)


def test_the_line_is_the_innermost_outside_pytorch(project):
    frames = [
        (r"C:\work\torch\main.py", 3),
        (r"C:\work\torch\net.py", 12),
        (r"C:\env\Lib\site-packages\torch\nn\modules\activation.py", 143),
        ("<eval_with_key>.7", 5),
    ]
    trace = "\n".join(f'  File "{path}", line {number}, in forward\n    x = f(x)' for path, number in frames)
    metadata = {SCOPES: "['', 'act', 'relu']", CLASSES: "['only.One']", TRACE: trace}
    assert one_operator(project, metadata) == ("act", None, "net.py:12")


def test_pytorch_is_not_imported(project):
    one_operator(project, {SCOPES: "['', 'act', 'relu']"})
    script = """if True:
        import sys
        from pathlib import Path
        from goldrun.models.onnx.model import OnnxModel
        from goldrun.store.layout import Store
        model = OnnxModel("model.onnx", ("app", "model"), Store(Path("store").resolve()).cache)
        print(model.graph().nodes[0].module, "torch" in sys.modules)
    """
    result = subprocess.run([sys.executable, "-c", script], cwd=project.folder, capture_output=True, text=True)
    assert result.stdout == "act False\n", result.stderr
