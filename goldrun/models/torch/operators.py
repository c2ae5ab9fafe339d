"""Describes PyTorch's operators as nodes, whose types and attributes go by ONNX's names."""

from goldrun.models.torch.recording import Call, tensors_in
from goldrun.schemas.graphs import Node

_FUNCTIONS_BY_TYPE = {
    "Gemm": "linear addmm",
    "MatMul": "matmul mm bmm baddbmm mv dot attention_scores",
    "Conv": "conv1d conv2d conv3d convolution",
    "ConvTranspose": "conv_transpose1d conv_transpose2d conv_transpose3d",
    "BatchNormalization": "batch_norm native_batch_norm native_batch_norm_legit_no_training",
    "LayerNormalization": "layer_norm native_layer_norm",
    "GroupNormalization": "group_norm native_group_norm",
    "InstanceNormalization": "instance_norm",
    "RMSNormalization": "rms_norm",
    "Softmax": "attention_softmax safe_softmax",
    "MaxPool": "max_pool1d max_pool2d max_pool3d max_pool2d_with_indices",
    "AveragePool": "avg_pool1d avg_pool2d avg_pool3d",
    "GlobalAveragePool": "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d",
    "GlobalMaxPool": "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
    "GridSample": "grid_sampler grid_sampler_2d grid_sampler_3d",
    "Clip": "clamp clip clamp_min clamp_max hardtanh relu6",
    "HardSigmoid": "hardsigmoid",
    "HardSwish": "hardswish",
    "Swish": "silu",
    "PRelu": "prelu",
    "Sub": "rsub",
    "Max": "maximum",
    "Min": "minimum",
    "Where": "masked_fill",
    "Reshape": "view unsafe_view view_as reshape_as unflatten",
    "Transpose": "permute t numpy_T mT swapaxes movedim",
    "Identity": "clone contiguous alias detach lift_fresh lift_fresh_copy",
    "Expand": "expand_as broadcast_to",
    "Tile": "repeat repeat_interleave",
    "Slice": "select narrow flip roll",
    "Split": "split_with_sizes chunk unbind tensor_split",
    "Gather": "embedding index index_select",
    "Concat": "cat concat stack",
    "Pad": "constant_pad_nd",
    "DepthToSpace": "pixel_shuffle",
    "SpaceToDepth": "pixel_unshuffle",
    "ScatterND": "write_through index_put copy",
    "Cast": "to to_copy type_as",
    "ReduceMean": "mean var std var_mean",
    "ReduceSum": "sum",
    "ReduceMax": "amax",
    "ReduceMin": "amin",
    "ReduceL2": "linalg_vector_norm linalg_norm norm",
    "ReduceLogSumExp": "logsumexp",
    "CumSum": "cumsum",
    "ArgMax": "argmax",
    "ArgMin": "argmin",
    "TopK": "topk sort argsort",
    "NonZero": "nonzero",
    "NonMaxSuppression": "nms",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Less": "lt",
    "LessOrEqual": "le",
    "Equal": "eq ne",
    "LSTM": "lstm lstm_cell",
    "GRU": "gru gru_cell",
    "RNN": "rnn_tanh rnn_relu",
}
_TYPES = {function: kind for kind, functions in _FUNCTIONS_BY_TYPE.items() for function in functions.split()}
#: These have the same name in ONNX, and take one step there.
_NAMESAKES = {
    "add", "sub", "mul", "div", "pow", "neg", "abs", "sqrt", "exp", "log", "sin", "cos", "tanh", "erf", "sigmoid",
    "relu", "leaky_relu", "elu", "selu", "gelu", "mish", "softplus", "softmax", "log_softmax", "einsum", "where",
    "reshape", "flatten", "squeeze", "unsqueeze", "transpose", "expand", "tile", "slice", "split", "gather", "pad",
    "round", "floor", "ceil", "sign", "reciprocal",
}  # fmt: skip
#: A product's factors come first, and then its bias. A cast takes only a type from its other tensor.
_SLOTS: dict[str, tuple[str, ...]] = {"addmm": ("mat1", "mat2", "self"), "baddbmm": ("batch1", "batch2", "self")}
_SLOTS |= dict.fromkeys(("to", "type_as"), ("self",))


def _type_of(call: Call) -> str | None:
    if call.function.startswith("upsample"):
        return "Resize"
    if call.function == "convolution" and call.arguments["transposed"]:
        return "ConvTranspose"
    return call.function.title().replace("_", "") if call.function in _NAMESAKES else _TYPES.get(call.function)


def node_of(index: int, call: Call) -> Node:
    """An operator that ONNX lacks keeps its own name, and counts as one that a toolchain makes of several."""
    kind, slots = _type_of(call), _SLOTS.get(call.function, call.arguments)
    inputs = [name for slot in slots for name in tensors_in(call.arguments[slot])]
    attributes = {"transB": 1} if call.function == "linear" else {}
    if isinstance(axis := call.arguments.get("dim"), int):
        attributes["axis"] = axis
    return Node(
        index,
        call.name,
        kind or call.function,
        (*inputs, *[""] * (2 - len(inputs))),
        tuple(call.results),
        reads=tuple(dict.fromkeys(call.reads)),
        attributes=attributes,
        module=call.module,
        is_standard=kind is not None and call.function not in ("silu", "var", "std", "var_mean"),
        is_random=call.is_random,
        module_type=call.module_type,
        line=call.line,
    )
