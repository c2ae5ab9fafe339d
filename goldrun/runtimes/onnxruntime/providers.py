"""What each provider needs of a build and of its options. The runner's engines know the rest."""

from goldrun.schemas.config.apps import OnnxAppConfig
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.records import ModelFacts

#: The bits of a weight in each int8 form.
WEIGHT_BITS = {"int8": 8, "symmetric-int8": 8, "narrow-int8": 7}

_TENSORRT = ("tensorrt", "nvtensorrtrtx")
#: TensorRT uses a narrow type only with its switch, whatever the graph says.
_TENSORRT_SWITCHES = {"fp16": "trt_fp16_enable", "int8": "trt_int8_enable"}
_COPIES = "The latency includes copying the inputs to the GPU and the outputs back."
_FLOAT_INT8 = (
    "int8 was emulated: the CUDA provider dequantises and computes in float32, so the latency does not predict "
    "int8's. Use the tensorrt provider for that."
)


def _name(config: OnnxAppConfig) -> str | None:
    """Returns the short name of ONNX Runtime's provider, or None for another runtime."""
    return config.provider.lower().removesuffix("executionprovider") if config.runtime == "onnxruntime" else None


def form_for(config: OnnxAppConfig, precision: Precision) -> str:
    """Says what the graph is rewritten to. `fp16` and `bf16` force the rounding; `half` is real float16."""
    if config.runtime == "openvino":
        return "narrow-int8" if precision == "int8" else "fp32"  # It lowers a float precision by itself.
    if precision == "int8" and _name(config) in _TENSORRT:
        return "symmetric-int8"
    return "half" if precision == "fp16" and not config.on_cpu else precision


def emulates_int8(config: OnnxAppConfig, model: ModelFacts) -> bool:
    """Says whether the provider runs the build's quantised operators in float, as CUDA does with the QDQ form."""
    if model.precision == "int8":
        is_qdq = any(operator.op_type == "DequantizeLinear" for operator in model.tensors.values())
    else:
        is_qdq = config.precision == "int8"
    return is_qdq and _name(config) == "cuda"


def latency_notes(config: OnnxAppConfig, model: ModelFacts) -> list[str]:
    """Lists what a reader must know before comparing this provider's latency with another's."""
    if emulates_int8(config, model):
        return [_FLOAT_INT8]
    return [_COPIES] if _name(config) in ("cuda", *_TENSORRT) else []


def options_for(config: OnnxAppConfig, precision: Precision) -> dict[str, str]:
    """Returns the config's options and those that the precision needs, with booleans as the provider spells them."""
    options = config.provider_options
    if _name(config) == "tensorrt" and precision in _TENSORRT_SWITCHES:
        options = {_TENSORRT_SWITCHES[precision]: True, **options}
    if config.runtime == "openvino":
        words = ("NO", "YES")
    else:
        words = ("False", "True") if _name(config) in ("tensorrt", "acl") else ("0", "1")
    return {key: words[value] if isinstance(value, bool) else value for key, value in options.items()}
