"""ONNX Runtime cannot run a dilated Conv with SAME padding; OpenVINO can.

https://github.com/microsoft/onnxruntime/issues/20582
Right: passed, on goldens that a second implementation supplies for `atrous`
"""

from making import config, rand, save

save(
    """g (float[1,3,8,8] x) => (float[1,4,8,8] y) {
  [atrous] a = Conv <dilations=[2,2], auto_pad="SAME_UPPER"> (x, w1)
  [act] y = Relu (a)
}""",
    {"w1": rand(4, 3, 3, 3)},
)
config("runtime: openvino", x=rand(1, 3, 8, 8))
