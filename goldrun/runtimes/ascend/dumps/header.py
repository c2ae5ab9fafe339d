"""The protobuf message at the head of a dump file. Fields that decoding does not need are left undeclared."""

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto

#: A header gives these by their index, which differs from the numbers in AscendCL's own API.
DATA_TYPES = (
    "undefined", "float32", "float16", "int8", "uint8", "int16", "uint16", "int32", "int64", "uint32",
    "uint64", "bool", "float64", "string", "dual_sub_int8", "dual_sub_uint8", "complex64", "complex128", "qint8",
    "qint16", "qint32", "quint8", "quint16", "resource", "string_ref", "dual", "variant", "bfloat16", "int4", "uint1",
    "int2", "uint2", "complex32", "hifloat8", "float8_e5m2", "float8_e4m3fn", "float8_e8m0", "float6_e3m2",
    "float6_e2m3", "float4_e2m1", "float4_e1m2",
)  # fmt: skip

FORMATS = (
    "NCHW", "NHWC", "ND", "NC1HWC0", "FRACTAL_Z", "NC1C0HWPAD", "NHWC1C0", "FSR_NCHW", "FRACTAL_DECONV", "C1HWNC0",
    "FRACTAL_DECONV_TRANSPOSE", "FRACTAL_DECONV_SP_STRIDE_TRANS", "NC1HWC0_C04", "FRACTAL_Z_C04", "CHWN",
    "FRACTAL_DECONV_SP_STRIDE8_TRANS", "HWCN", "NC1KHKWHWC0", "BN_WEIGHT", "FILTER_HWCK", "HASHTABLE_LOOKUP_LOOKUPS",
    "HASHTABLE_LOOKUP_KEYS", "HASHTABLE_LOOKUP_VALUE", "HASHTABLE_LOOKUP_OUTPUT", "HASHTABLE_LOOKUP_HITS", "C1HWNCoC0",
    "MD", "NDHWC", "FRACTAL_ZZ", "FRACTAL_NZ", "NCDHW", "DHWCN", "NDC1HWC0", "FRACTAL_Z_3D", "CN", "NC", "DHWNC",
    "FRACTAL_Z_3D_TRANSPOSE", "FRACTAL_ZN_LSTM", "FRACTAL_Z_G", "RESERVED", "ALL", "NULL", "ND_RNN_BIAS",
    "FRACTAL_ZN_RNN", "YUV", "YUV_A", "NCL", "FRACTAL_Z_WINO", "C1HWC0",
)  # fmt: skip

_NUMBER, _BYTES = Field.TYPE_INT64, Field.TYPE_BYTES
_TENSOR = {"data_type": (1, _NUMBER), "format": (2, _NUMBER), "shape": (3, "Shape")}

# A name that ends in * is repeated. Text is read as bytes, since a device need not write UTF-8.
_MESSAGES: dict[str, dict[str, tuple[int, Any]]] = {
    "Shape": {"dim*": (1, _NUMBER)},
    "Origin": {"name": (1, _BYTES), "output_index": (2, _NUMBER), "format": (4, _NUMBER)},
    "Buffer": {"data": (2, _BYTES), "size": (3, _NUMBER)},
    "Input": {
        **_TENSOR,
        "data": (4, _BYTES),
        "size": (5, _NUMBER),
        "original_shape": (6, "Shape"),
        "sub_format": (7, _NUMBER),
        "address": (8, Field.TYPE_UINT64),
    },
    "Output": {
        **_TENSOR,
        "original_op": (4, "Origin"),
        "data": (5, _BYTES),
        "size": (6, _NUMBER),
        "original_shape": (7, "Shape"),
        "sub_format": (8, _NUMBER),
        "address": (9, Field.TYPE_UINT64),
    },
    "DumpData": {
        "version": (1, _BYTES),
        "output*": (3, "Output"),
        "input*": (4, "Input"),
        "buffer*": (5, "Buffer"),
        "op_name": (6, _BYTES),
        "space*": (8, "Buffer"),
    },
}


def _message_class() -> Any:
    file = FileDescriptorProto(name="goldrun_dump.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            field = message.field.add(name=name.rstrip("*"), number=number)
            field.label = Field.LABEL_REPEATED if name.endswith("*") else Field.LABEL_OPTIONAL
            if isinstance(kind, str):
                field.type, field.type_name = Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kind
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("DumpData"))


DumpData = _message_class()


def name_in(names: tuple[str, ...], number: int) -> str:
    return names[number] if 0 <= number < len(names) else f"UNKNOWN_{number}"
